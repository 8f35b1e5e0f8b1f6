"""`yolojax sweep`: many training runs in one process, which other processes can join."""
