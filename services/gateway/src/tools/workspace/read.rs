//! `read_file`, `list_dir` and instruction files.

use std::{
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use cap_std::fs::FileType;
use resurgo_core::limits::{KIB, MIB, TOOL_OUTPUT_BYTES, clip};
use serde::Deserialize;

use super::{FileError, Root};
use crate::tools::identity::OWN_PREFIX;

/// Leaves room for the remark that says how to go on.
pub(super) const PAGE_BYTES: usize = TOOL_OUTPUT_BYTES - KIB;
const SCAN_MIB: usize = 256;
const FOLDER_ENTRIES: usize = 100_000;
const INSTRUCTION_BYTES: usize = 64 * KIB;

#[derive(Deserialize)]
pub(super) struct ReadFile {
    path: String,
    /// The first line to show, counted from 1.
    offset: Option<usize>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct ListDir {
    path: Option<String>,
}

impl Root {
    pub(super) fn read_file(&self, request: ReadFile) -> Result<String, FileError> {
        let file = self.open_text(&self.relative(&request.path))?;
        let mut reader = file.take((SCAN_MIB * MIB) as u64);
        let first = request.offset.unwrap_or(1).max(1);
        for lines in 1..first {
            reader.skip_until(b'\n')?;
            if reader.fill_buf()?.is_empty() {
                let too_far = reader.limit() == 0;
                let past_the_end = FileError::PastTheEnd(lines);
                return Err(if too_far { FileError::TooFar(SCAN_MIB) } else { past_the_end });
            }
        }
        let text = read_clean(reader.into_inner(), PAGE_BYTES)?;
        Ok(page(&text, first, request.limit.filter(|&lines| lines > 0).unwrap_or(usize::MAX)))
    }

    pub(super) fn list_dir(&self, request: ListDir) -> Result<String, FileError> {
        let entries = self.entries(&self.relative(&request.path.unwrap_or_default()))?;
        let mut listing = String::new();
        for (name, kind) in &entries {
            if listing.len() > PAGE_BYTES - KIB {
                return Ok(format!("{listing}[Cut: the folder has too many entries to list.]"));
            }
            let mark = if kind.is_dir() { "/" } else { "" };
            listing += &format!("{}{mark}\n", name.display());
        }
        Ok(if entries.is_empty() { "The folder is empty.".into() } else { listing })
    }

    pub(super) fn read_instruction(&self, name: &str) -> Result<String, FileError> {
        let path = self.relative(name);
        let file = match self.open_text(&path) {
            Err(FileError::Missing) => self.open_text(&self.in_other_case(&path)?),
            opened => opened,
        }?;
        let text = read_clean(file, INSTRUCTION_BYTES)?;
        let kept = clip(&text, INSTRUCTION_BYTES);
        let remark = if kept.len() < text.len() { "\n[The rest of the file is cut.]" } else { "" };
        Ok(format!("{}{remark}", kept.trim()))
    }

    fn in_other_case(&self, path: &Path) -> Result<PathBuf, FileError> {
        let wanted = path.file_name().ok_or(FileError::Missing)?;
        let mut names = self.entries(&path.with_file_name("."))?.into_iter().map(|(name, _)| name);
        let found = names.find(|name| name.eq_ignore_ascii_case(wanted));
        found.map(|name| path.with_file_name(name)).ok_or(FileError::Missing)
    }

    /// A folder's entries in order of name, without Resurgo's own.
    pub(super) fn entries(&self, folder: &Path) -> Result<Vec<(OsString, FileType)>, FileError> {
        let mut entries = Vec::new();
        for entry in self.dir.read_dir(folder)?.take(FOLDER_ENTRIES) {
            let entry = entry?;
            let name = entry.file_name();
            if !name.as_encoded_bytes().starts_with(OWN_PREFIX.as_bytes()) {
                entries.push((name, entry.file_type()?));
            }
        }
        entries.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        Ok(entries)
    }

    /// Opens a file that starts like text, and steps over its byte-order mark.
    pub(super) fn open_text(&self, path: &Path) -> Result<BufReader<File>, FileError> {
        const MARK: &[u8] = "\u{feff}".as_bytes();
        let mut reader = BufReader::new(self.open_file(path)?);
        let start = reader.fill_buf()?;
        if start.contains(&0) {
            return Err(FileError::NotText);
        }
        if start.starts_with(MARK) {
            reader.consume(MARK.len());
        }
        Ok(reader)
    }
}

/// Text with plain line ends: all of it, or else more than `bytes`, so that a cut shows.
fn read_clean(reader: impl Read, bytes: usize) -> Result<String, FileError> {
    let mut raw = Vec::new();
    // Cleaning halves the length at most.
    reader.take(2 * (bytes as u64 + 1)).read_to_end(&mut raw)?;
    Ok(String::from_utf8_lossy(&raw).replace("\r\n", "\n"))
}

/// As many whole lines of `text` as fit, and where to go on. Its first line has the number `first`.
fn page(text: &str, first: usize, limit: usize) -> String {
    let (mut end, mut next) = (0, first);
    for line in text.split_inclusive('\n').take(limit) {
        if end + line.len() > PAGE_BYTES {
            break;
        }
        (end, next) = (end + line.len(), next + 1);
    }
    match end {
        _ if end == text.len() => text.to_owned(),
        0 => format!(
            "{}\n[Line {first} is cut. Any further lines start at offset {}.]",
            clip(text, PAGE_BYTES),
            first + 1
        ),
        _ => format!("{}[The file goes on; read on with offset {next}.]", &text[..end]),
    }
}
