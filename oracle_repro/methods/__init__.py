"""Every way to choose initial noise, behind the interface in `base.py`."""
