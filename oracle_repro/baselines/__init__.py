"""Every way to prepare noise behind one interface: Oracle, the baselines and the controls."""
