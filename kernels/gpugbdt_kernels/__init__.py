"""The compiled code of gpugbdt: kernels by subject, with each device's own in cpu/ and cuda/."""
