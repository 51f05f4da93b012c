"""A Pulumi project in a git repository of its own."""

AUTHOR = ("-c", "user.name=Test", "-c", "user.email=test@example.com")


class Repository:
    def __init__(self, project):
        self.project = project
        if not (project.directory / ".gitignore").exists():
            project.write(".gitignore", "__pycache__\n")
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        return self.project.run("git", *AUTHOR, *arguments).stdout.strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=Change")
        self.project.env["GIT_SHA"] = self.git("rev-parse", "HEAD")
        return self.project.env["GIT_SHA"]

    def eventstack(self, code, *arguments, **env):
        """Returns what the command itself says."""
        ended = self.project.run("eventstack", *arguments, env=env, check=False)
        assert ended.code == code, ended.text
        errors = [line for line in ended.text.splitlines()[-1:] if line.startswith("error: ")]
        return "\n".join((ended.stdout, *errors))
