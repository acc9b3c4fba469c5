"""Runs a kernel's own source on the CPU, adversarially. It checks logic, and says nothing about speed."""
