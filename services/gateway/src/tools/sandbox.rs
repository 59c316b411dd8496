//! Landlock confinement for `exec`, and what this kernel can do of it.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope, path_beneath_rules,
};

/// The first version that covers every way to change a file's content (Linux 6.2).
const SUFFICIENT: ABI = ABI::V3;
/// The newest version whose rights are asked for. An older kernel enforces those that it knows.
const NEWEST: ABI = ABI::V9;

/// What ordinary programs need. The rest of `/proc` would show other processes' environments.
const ALWAYS_READABLE: [&str; 12] = [
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc/resolv.conf",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/uptime",
    "/proc/version",
    "/sys/devices/system/cpu",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Whether reading and writing are confined. If not, `exec` always needs approval.
    pub confined: bool,
    /// What a command can reach all the same.
    pub unconfined: Vec<&'static str>,
}

/// Asks the kernel what it can enforce.
pub fn status() -> Status {
    let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let confined = strict().handle_access(AccessFs::from_all(SUFFICIENT)).is_ok();
    let covered = [
        (confined, "all files of this user (needs Landlock, in Linux 6.2 or later)"),
        (strict().scope(Scope::Signal).is_ok(), "signals to this user's other processes"),
        (strict().handle_access(AccessFs::ResolveUnix).is_ok(), "Unix sockets"),
        (false, "file modes and times"),
        (false, "the network"),
        (!rustix::process::geteuid().is_root(), "root's privileges (run Resurgo as another user)"),
    ];
    let unconfined = covered.into_iter().filter(|(covered, _)| !covered).map(|(_, what)| what);
    Status { confined, unconfined: unconfined.collect() }
}

/// What one command may touch.
pub(super) struct Sandbox<'a> {
    pub(super) writable: [&'a Path; 2],
    pub(super) readable: &'a [PathBuf],
}

impl Sandbox<'_> {
    /// Starts `command` confined, and leaves the caller free.
    pub(super) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        command.env("PATH", self.search_path());
        // Landlock binds a thread and what it starts, so a thread is spent on it.
        let confined = move || {
            let enforced = self.restrict_thread().map_err(io::Error::other)?;
            if enforced == RulesetStatus::NotEnforced && status().confined {
                return Err(io::Error::other("the kernel did not apply the sandbox"));
            }
            command.spawn()
        };
        thread::scope(|scope| scope.spawn(confined).join())
            .unwrap_or_else(|_| Err(io::Error::other("setting up the sandbox panicked")))
    }

    fn restrict_thread(&self) -> Result<RulesetStatus, RulesetError> {
        let (all, read) = (AccessFs::from_all(NEWEST), AccessFs::from_read(SUFFICIENT));
        // With a device node of its own, root could read the whole disk.
        let write = all & !(AccessFs::MakeBlock | AccessFs::MakeChar);
        let restriction = Ruleset::default()
            .handle_access(all)?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            .add_rules(path_beneath_rules(self.writable, write))?
            .add_rules(path_beneath_rules(["/dev/null"], write))?
            .add_rules(path_beneath_rules(self.readable, read))?
            .add_rules(path_beneath_rules(ALWAYS_READABLE, read))?
            .restrict_self()?;
        Ok(restriction.ruleset)
    }

    /// `PATH` without the folders that are out of reach, whose programs would hide usable ones.
    fn search_path(&self) -> OsString {
        let open = || self.readable.iter().map(PathBuf::as_path).chain(self.writable);
        let inherited = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let usable = env::split_paths(&inherited)
            .filter(|folder| open().any(|root| folder.starts_with(root)));
        env::join_paths(usable).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::process::CommandExt, process::Stdio};

    use resurgo_service::config::ToolsConfig;

    use super::*;
    use crate::tools::process::{self, SHELL};

    /// Whether `script` succeeds in a workspace that has the file `../secret` beside it.
    fn succeeds(script: &str) -> bool {
        let home = tempfile::tempdir().unwrap();
        let [workspace, temp] = ["workspace", "temp"].map(|name| home.path().join(name));
        [&workspace, &temp].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        fs::write(home.path().join("secret"), "canary").unwrap();
        let mut command = process::command(SHELL);
        command.args(["-c", script]).current_dir(&workspace).process_group(0);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let readable = &ToolsConfig::default().read_paths;
        let sandbox = Sandbox { writable: [&workspace, &temp], readable };
        let success = sandbox.spawn(command).unwrap().wait().unwrap().success();
        fs::write(home.path().join("secret"), "the caller is still free").unwrap();
        success
    }

    #[test]
    fn ordinary_work_in_the_workspace_and_the_temp_folder_succeeds() {
        assert!(succeeds("mkdir d && echo x > d/f && mv d/f ../temp && cat ../temp/f > /dev/null"));
    }

    #[test]
    fn files_outside_are_out_of_reach_wherever_the_status_says_confined() {
        let confined = status().confined;
        for script in [
            "cat ../secret",
            "echo x > ../secret",
            "rm ../secret",
            "ln -s ../secret link && cat link",
            "ln ../secret link",
            "cat /proc/$PPID/environ",
        ] {
            assert!(!(confined && succeeds(script)), "{script}");
        }
        assert_eq!(confined, !status().unconfined.iter().any(|what| what.contains("all files")));
    }

    #[test]
    fn the_status_tells_whether_signals_reach_outside() {
        let admitted = status().unconfined.iter().any(|what| what.contains("signals"));
        assert_eq!(succeeds("kill -0 $PPID"), admitted);
    }
}
