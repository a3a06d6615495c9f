"""The `meshsleuth` command of our image, which has only what the servers need."""

from meshsleuth.cli.application import application, run
from meshsleuth.cli.commands import servers

app = application(
    "Run one part of meshsleuth. For the other commands, install it on your own machine.",
    servers.sidecar,
    servers.diagnoser,
    servers.intake,
    servers.token,
)

if __name__ == "__main__":
    run(app)
