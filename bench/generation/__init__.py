"""The benchmark of generating text: `./dev bench --generation`."""
