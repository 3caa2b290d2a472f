"""Trains a small network as a program: trainer.py MOVES CHECKPOINT [PORT RANK | KILLED_AT]."""

import os
import signal
import sys

import jax

import jaxplan
from jaxplan import nets
from jaxplan.inference.training import windows

NETWORK = nets.residual_mlp(1, 16, recipe=nets.Recipe(epochs=3, batch_size=75))
WINDOW_SIZE = 1000


def train_network(path, checkpoint):
    stream = jaxplan.stream_moves(path)
    key = jax.random.key(0)
    return jaxplan.train(NETWORK, stream, key=key, checkpoint=checkpoint, save_every=0)


def kill_at_file_operation(count):
    """Kills this process just before its `count`-th attempt to rename or remove a file."""

    def count_operation(event, arguments):
        nonlocal count
        if event in ("os.rename", "os.remove", "os.rmdir"):
            count -= 1
            if count == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count_operation)


if __name__ == "__main__":
    path, checkpoint, *options = sys.argv[1:]
    windows.MAX_WINDOW_SIZE = WINDOW_SIZE
    sys.dont_write_bytecode = True
    jax.config.update("jax_num_cpu_devices", 1 if len(options) == 2 else 2)
    if len(options) == 2:
        port, rank = options
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    elif options:
        kill_at_file_operation(int(options[0]))
    train_network(path, checkpoint)
