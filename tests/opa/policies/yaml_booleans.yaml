open: no
