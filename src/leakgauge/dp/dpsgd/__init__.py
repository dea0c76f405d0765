"""DP-SGD for any torch module. All but `schedule` need the `torch` extra."""
