"""Any game as a Gymnasium environment, single or vector, or as a PettingZoo one."""
