"""The checks of a sparse product. They share no arithmetic with its kernel."""
