"""Where Tensor work runs."""


class Device:
    """There is one device, the CPU.

    Set `Device.threads` to give all Tensor work that many threads, or to None for every CPU that the process may use.
    """

    DEFAULT = "CPU"
    threads: int | None = 1
