//! `search_files`: a regular expression over the lines of every text file under a path.

use std::{
    io::Read,
    path::Path,
    time::{Duration, Instant},
};

use regex::Regex;
use resurgo_core::limits::{MIB, excerpt};
use serde::Deserialize;

use super::{FileError, Root, read::PAGE_BYTES};

const FILE_MIB: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub(super) struct SearchFiles {
    path: Option<String>,
    pattern: String,
}

struct Search {
    pattern: Regex,
    deadline: Instant,
    matches: String,
    /// A file was searched only in part.
    partial: bool,
    /// Why the search ended early.
    stopped: Option<&'static str>,
}

impl Root {
    pub(super) fn search_files(&self, request: SearchFiles) -> Result<String, FileError> {
        let mut search = Search::new(Regex::new(&request.pattern)?);
        let start = self.relative(&request.path.unwrap_or_default());
        if !self.dir.metadata(&start)?.is_dir() {
            search.scan(&start, self.open_text(&start)?)?;
            return Ok(search.report());
        }
        // Links are not followed, so the walk cannot loop. What cannot be read is passed over.
        let mut pending = vec![(start, true)];
        while let Some((path, is_folder)) = pending.pop().filter(|_| search.goes_on()) {
            if is_folder {
                let entries = self.entries(&path).unwrap_or_default().into_iter().rev();
                let wanted = entries.filter(|(name, kind)| name != ".git" && !kind.is_symlink());
                pending.extend(wanted.map(|(name, kind)| (path.join(name), kind.is_dir())));
            } else if let Ok(file) = self.open_text(&path) {
                search.scan(path.strip_prefix(".").unwrap_or(&path), file)?;
            }
        }
        Ok(search.report())
    }
}

impl Search {
    fn new(pattern: Regex) -> Self {
        let deadline = Instant::now() + TIME_LIMIT;
        Self { pattern, deadline, matches: String::new(), partial: false, stopped: None }
    }

    fn goes_on(&mut self) -> bool {
        if Instant::now() > self.deadline {
            self.stopped = Some("it took too long");
        }
        self.stopped.is_none()
    }

    fn scan(&mut self, path: &Path, file: impl Read) -> Result<(), FileError> {
        let mut bytes = Vec::new();
        file.take((FILE_MIB * MIB) as u64).read_to_end(&mut bytes)?;
        self.partial |= bytes.len() == FILE_MIB * MIB;
        for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
            if !self.goes_on() {
                break;
            }
            if self.pattern.is_match(line) {
                let found = format!("{}:{number}: {}\n", path.display(), excerpt(line));
                if self.matches.len() + found.len() > PAGE_BYTES {
                    self.stopped = Some("there are too many matches");
                } else {
                    self.matches += &found;
                }
            }
        }
        Ok(())
    }

    fn report(self) -> String {
        let mut report =
            if self.matches.is_empty() { "No matches.\n".into() } else { self.matches };
        if self.partial {
            report += &format!("[Only the first {FILE_MIB} MiB of each file were searched.]\n");
        }
        if let Some(reason) = self.stopped {
            report += &format!("[The search stopped: {reason}. Narrow the path or the pattern.]");
        }
        report
    }
}
