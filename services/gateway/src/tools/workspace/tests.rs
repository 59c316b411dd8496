//! The file tools, called as the model calls them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
};

use resurgo_core::limits::TOOL_OUTPUT_BYTES;
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

struct Fixture {
    home: TempDir,
    workspace: Workspace,
}

impl Fixture {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let workspace = Workspace::open(&home.path().join("workspace")).unwrap();
        for (name, content) in files {
            let path = workspace.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        Self { home, workspace }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.workspace.path().join(name)
    }

    fn content(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    async fn done(&self, tool: &str, arguments: Value) -> String {
        match self.workspace.call(tool, &arguments.to_string()).await {
            Output::Done(text) => text,
            other => panic!("{tool} {arguments}: {other:?}"),
        }
    }

    async fn fails(&self, tool: &str, arguments: Value, cause: &str) {
        let output = self.workspace.call(tool, &arguments.to_string()).await;
        let named = matches!(&output, Output::Failed(text) if text.contains(cause));
        assert!(named, "{tool} {arguments}: {output:?}");
    }
}

/// Arguments that suit every file tool.
fn aimed_at(path: &str) -> Value {
    json!({"path": path, "content": "x", "old": "secret", "new": "x", "pattern": "secret"})
}

#[tokio::test]
async fn a_write_makes_its_parents_and_reads_back_by_either_kind_of_path() {
    let files = Fixture::with(&[]);
    files.done("write_file", json!({"path": "a/b/c.txt", "content": "héllo"})).await;
    assert_eq!(files.done("read_file", json!({"path": "./a/b/c.txt"})).await, "héllo");
    assert_eq!(files.done("read_file", json!({"path": files.path("a/b/c.txt")})).await, "héllo");
    assert_eq!(files.done("list_dir", json!({})).await, "a/\n");
    assert_eq!(fs::read_dir(files.path("a/b")).unwrap().count(), 1);
}

#[test]
fn a_gateway_that_starts_leaves_a_live_draft_alone() {
    let files = Fixture::with(&[]);
    let draft = files.workspace.0.announce_draft(".".as_ref()).unwrap();
    let path = files.workspace.path().join(&draft.path);
    fs::write(&path, "half").unwrap();
    Workspace::open(files.workspace.path()).unwrap();
    assert!(path.exists());
    drop(draft);
    assert_eq!(fs::read_dir(files.workspace.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_write_keeps_the_mode_and_goes_through_a_link() {
    let files = Fixture::with(&[("run.sh", "old")]);
    fs::set_permissions(files.path("run.sh"), Permissions::from_mode(0o750)).unwrap();
    symlink("run.sh", files.path("link")).unwrap();
    files.done("write_file", json!({"path": "link", "content": "new"})).await;
    assert_eq!(files.content("run.sh"), "new");
    assert_eq!(fs::metadata(files.path("run.sh")).unwrap().permissions().mode() & 0o777, 0o750);
}

#[tokio::test]
async fn no_path_or_link_leads_out_of_the_workspace() {
    let files = Fixture::with(&[("../outside", "secret")]);
    let outside = files.home.path().join("outside");
    symlink(&outside, files.path("absolute")).unwrap();
    symlink("..", files.path("up")).unwrap();
    for path in ["../outside", outside.to_str().unwrap(), "absolute", "up/outside", "up/new/file"] {
        for tool in ["read_file", "list_dir", "search_files", "write_file", "edit_file"] {
            files.fails(tool, aimed_at(path), "outside the workspace").await;
        }
    }
    assert_eq!(files.done("search_files", aimed_at(".")).await, "No matches.\n");
    assert_eq!(files.workspace.read_instruction("absolute"), None);
    assert_eq!(files.content("../outside"), "secret");
    assert_eq!(fs::read_dir(files.home.path()).unwrap().count(), 2);
}

#[tokio::test]
async fn pipes_folders_and_binary_files_are_refused_without_waiting() {
    let files = Fixture::with(&[("folder/binary", "secret\0")]);
    mkfifoat(CWD, files.path("pipe"), Mode::RWXU).unwrap();
    for tool in ["read_file", "write_file", "edit_file"] {
        files.fails(tool, aimed_at("pipe"), "pipe").await;
        files.fails(tool, aimed_at("folder"), "is a folder").await;
    }
    files.fails("list_dir", aimed_at("pipe"), "Not a directory").await;
    files.fails("read_file", aimed_at("folder/binary"), "binary").await;
    assert_eq!(files.done("search_files", aimed_at("")).await, "No matches.\n");
}

#[tokio::test]
async fn bad_calls_name_their_fault() {
    let files = Fixture::with(&[("f", "one\n")]);
    files.fails("read_file", json!({}), "missing field `path`").await;
    files.fails("read_file", json!({"path": "g"}), "no such file").await;
    files.fails("read_file", json!({"path": "f", "offset": 9}), "only 1 lines").await;
    files.fails("search_files", json!({"pattern": "("}), "regular expression").await;
    files.fails("write_file", aimed_at(identity::FILE), "reserved").await;
    files.fails("write_file", aimed_at("new/"), "is a folder").await;
    files.fails("move_file", json!({}), "no file tool").await;
}

#[tokio::test]
async fn a_long_file_is_read_whole_by_following_the_offsets() {
    let text: String = (0..20_000).map(|number| format!("line {number}\n")).collect();
    let files = Fixture::with(&[("long", &text.replace('\n', "\r\n"))]);
    let (mut read, mut offset) = (String::new(), Some(1));
    while offset.is_some() {
        let page = files.done("read_file", json!({"path": "long", "offset": offset})).await;
        assert!(page.len() <= TOOL_OUTPUT_BYTES);
        let (lines, remark) = page.split_once('[').unwrap_or((&page, ""));
        read += lines;
        offset = remark.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok();
    }
    assert_eq!(read, text);
    let two = files.done("read_file", json!({"path": "long", "offset": 2, "limit": 2})).await;
    assert_eq!(two, "line 1\nline 2\n[The file goes on; read on with offset 4.]");
}

#[tokio::test]
async fn an_endless_line_and_a_flood_of_matches_are_cut() {
    let files = Fixture::with(&[("wide", &"é".repeat(200_000)), ("tall", &"a\n".repeat(50_000))]);
    let line = files.done("read_file", json!({"path": "wide"})).await;
    assert!(line.len() <= TOOL_OUTPUT_BYTES && line.contains("Line 1 is cut"));
    let found = files.done("search_files", json!({"pattern": "a"})).await;
    assert!(found.len() <= TOOL_OUTPUT_BYTES && found.contains("too many matches"));
}

#[tokio::test]
async fn a_search_lists_matches_in_order_of_path() {
    let files =
        Fixture::with(&[("b", "\u{feff}cat\r\n"), ("a/x", "dog\ncut\n"), (".git/c", "cot")]);
    let found = files.done("search_files", json!({"pattern": "^c.t$"})).await;
    assert_eq!(found, "a/x:2: cut\nb:1: cat\n");
}

#[tokio::test]
async fn an_edit_needs_exactly_one_match() {
    let files = Fixture::with(&[("f", "aaa b")]);
    for (old, cause) in [("aa", "more than once"), ("c", "not in the file"), ("", "empty")] {
        files.fails("edit_file", json!({"path": "f", "old": old, "new": "x"}), cause).await;
    }
    files.done("edit_file", json!({"path": "f", "old": "a b", "new": "x"})).await;
    assert_eq!(files.content("f"), "aax");
}

#[tokio::test]
async fn an_edit_keeps_the_line_ends_and_the_byte_order_mark() {
    let files = Fixture::with(&[("f", "\u{feff}one\r\ntwo\r\nthree\r\nfour\nfive\n")]);
    files.done("edit_file", json!({"path": "f", "old": "\ntwo\nthree", "new": "\n2\n3"})).await;
    files.done("edit_file", json!({"path": "f", "old": "five", "new": "5\n6"})).await;
    assert_eq!(files.content("f"), "\u{feff}one\r\n2\r\n3\r\nfour\n5\n6\n");
}

#[test]
fn instruction_files_read_clean_in_any_letter_case_and_are_bounded() {
    let huge = "x".repeat(500_000);
    let files = Fixture::with(&[("agents.MD", "\u{feff}Be\r\nkind.\r\n"), ("SOUL.md", &huge)]);
    assert_eq!(files.workspace.read_instruction("AGENTS.md").unwrap(), "Be\nkind.");
    let soul = files.workspace.read_instruction("SOUL.md").unwrap();
    assert!(soul.len() < 70_000 && soul.ends_with("cut.]"));
    assert_eq!(files.workspace.read_instruction("USER.md"), None);
}
