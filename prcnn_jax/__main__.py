from prcnn_jax.cli import main

main()
