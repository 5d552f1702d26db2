"""The rules, with no I/O: requests, policy, placement and the picker."""
