"""Single trees and forests, which train on the CPU alone."""
