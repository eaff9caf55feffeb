"""Runs the guest's programs once on the host, for the bytecode that they leave in the cache."""

from tests.kernel.files import Files
from tests.support.daemon import Daemon, npumux
from tests.support.simulator import simulator

if __name__ == "__main__":
    with simulator("kl520") as sim, Daemon(Files().models, "--usbip", sim.address) as daemon:
        npumux("info", "--json", "--server", daemon.address)
        npumux("doctor", "--usbip", sim.address, "--server", daemon.address)
