"""The generator, the localizer and the diagnoser. These need torch."""
