"""Train Part-based R-CNN on CUB-200-2011. Without --data, CUB is downloaded."""

from prcnn_jax.cli.entry import script
from prcnn_jax.cli.train_commands import train_on_cub

if __name__ == "__main__":
    script(train_on_cub)
