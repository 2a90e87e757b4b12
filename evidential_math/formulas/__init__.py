"""Each closed form's value and gradient, written once for every back end. Internal."""
