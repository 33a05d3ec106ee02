"""What a journal holds, as typed records, and all that knows how this or an older release spells them."""
