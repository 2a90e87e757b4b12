"""The classes that a family's file is written with."""
