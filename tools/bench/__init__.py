"""The benchmark: each stage beside the fastest peer that gives the same answer.

A stage is a module here with one function, `cases(options: Options) -> Iterator[Case]`. It
makes its inputs and yields what to compare; `harness` does the timing and checking:

    def cases(options):
        for rows in (100,) if options.quick else (100, 10_000):
            x = np.ones((rows, 64), np.float32)
            yield Case("sum", f"{rows} rows", jax.device_put(x).sum, {"NumPy": x.sum},
                       targets=[Target(speedup=2)])

Each case is measured before the next is asked for, so it may use the loop's variables.
"""

STAGES = (
    "search",
    "score",
    "warp",
    "svm",
    "features",
    "finetune",
    "predict",
    "input",
    "handwritten",
)
