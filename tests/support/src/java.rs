//! Building and starting the Java programs that run real Redisson.

use std::path::Path;
use std::process::Command;

/// A compiled Maven project.
pub struct JavaProgram {
    classpath: String,
}

impl JavaProgram {
    /// Compiles the project in `source` into `output`, against `redisson` if that names a version
    /// and otherwise against the project's own choice.
    pub fn build(source: &Path, output: &Path, redisson: Option<&str>) -> Self {
        let mut maven = Command::new("mvn");
        maven.args(["--batch-mode", "--quiet", "compile"]);
        maven.arg(format!("-Dbuild.folder={}", output.display()));
        maven.args(redisson.map(|version| format!("-Dredisson.version={version}")));
        let built = maven.current_dir(source).output().expect("mvn is on PATH");
        let log = String::from_utf8_lossy(&built.stdout);
        assert!(built.status.success(), "{maven:?} failed:\n{log}");
        let jars = std::fs::read_to_string(output.join("classpath")).expect("Maven lists the jars");
        Self {
            classpath: format!("{}:{jars}", output.join("classes").display()),
        }
    }

    /// `java` with the class path set. Add JVM options, the main class and its arguments.
    pub fn command(&self) -> Command {
        let mut java = Command::new("java");
        java.args(["-cp", &self.classpath]);
        java
    }
}
