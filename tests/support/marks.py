import re


def wants_gpu(config):
    """Whether `-m` asks for the mark by name. Days of GPU time start only then."""
    return "gpu" in re.findall(r"\w+", re.split(r"\bnot\b", config.option.markexpr)[0])
