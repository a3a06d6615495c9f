import signal

from tests.support.harness import eventually, fetch
from tests.support.servers import App


def test_a_frozen_replica_stays_silent_until_a_new_one_takes_its_place(mesh):
    def silent():
        return mesh.get("ranking")["quality"]["silent_services"]

    with App() as app:
        door, _ = mesh.add_sidecar("shop", app.port)
        mesh.add_sidecar("shop", app.port, name="frozen")
        mesh.wait_until_ready()
        fetch(door)
        mesh.processes["frozen"].send_signal(signal.SIGSTOP)
        eventually(silent)

        command = mesh.processes["shop"].args
        mesh.stop("shop")
        mesh.spawn("shop", command)
        eventually(lambda: mesh.sidecar_counts()["shop"] == 1)

        assert (silent(), mesh.get("ranking")["status"]) == (["shop"], "no_data")

        mesh.add_sidecar("shop", app.port, name="replacement")
        eventually(lambda: mesh.get("ranking")["status"] == "healthy")
