//! The start-up check that keeps Resurgo's own state out of the agent's reach.

use std::path::{self, Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error(
    "{key} lets the agent read {folder}, which exposes {what} ({path}); \
     move that elsewhere, or name a narrower folder"
)]
pub struct Exposed {
    key: &'static str,
    folder: PathBuf,
    what: String,
    path: PathBuf,
}

/// Refuses a workspace or a readable folder that holds, or lies in, one of the `private` paths.
/// Each comes with a description, such as "the database". None of the paths needs to exist yet.
pub fn check_private(
    workspace: &Path,
    read_paths: &[PathBuf],
    private: &[(&str, &Path)],
) -> Result<(), Exposed> {
    let environment = ("the services' environment", Path::new("/proc/self/environ"));
    let readable = read_paths.iter().map(|folder| ("tools.read_paths", folder.as_path()));
    for (key, folder) in [("tools.workspace", workspace)].into_iter().chain(readable) {
        let open = resolve(folder);
        for &(what, path) in private.iter().chain([&environment]) {
            // A link counts twice: the agent could read its target, or replace the link itself.
            let (target, link) = (resolve(path), resolve_parent(path));
            if target.starts_with(&open) || link.starts_with(&open) || open.starts_with(&target) {
                let (folder, what, path) = (folder.into(), what.into(), path.into());
                return Err(Exposed { key, folder, what, path });
            }
        }
    }
    Ok(())
}

/// Follows the links in as much of `path` as exists.
fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| resolve_parent(path))
}

fn resolve_parent(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_workspace_beside_the_state_is_accepted_and_one_around_it_is_not() {
        let home = tempfile::tempdir().unwrap();
        let database = home.path().join("work.db");
        let private = [("the database", database.as_path())];
        check_private(&home.path().join("work"), &["/usr".into()], &private).unwrap();
        let refusal = check_private(home.path(), &[], &private).unwrap_err().to_string();
        assert!(refusal.contains("tools.workspace") && refusal.contains("the database"));
    }

    #[test]
    fn a_link_does_not_hide_what_a_folder_holds() {
        let (home, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let link = other.path().join("link");
        symlink(home.path(), &link).unwrap();
        let tokens = home.path().join("tokens/admin");
        let refusal = check_private(&other.path().join("work"), &[link], &[("a token", &tokens)]);
        assert!(refusal.unwrap_err().to_string().contains("tools.read_paths"));
    }

    #[test]
    fn the_process_table_cannot_be_listed_as_readable() {
        let workspace = tempfile::tempdir().unwrap();
        let refusal = check_private(workspace.path(), &["/proc".into()], &[]).unwrap_err();
        assert!(refusal.to_string().contains("environment"));
    }
}
