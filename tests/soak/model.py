"""What a stretch of an export may hold, given the requests that were and were not answered."""

# A write that is not answered leaves each block old or new, and no block is smaller than this.
PAGE = 4096


class WrongBytes(AssertionError):
    pass


class Window:
    """The bytes from `start` to `end`, which only one client touches."""

    def __init__(self, start, content):
        self.start, self.end = start, start + len(content)
        self.content = bytearray(content)
        self.doubts = {}  # by page: all that its part of the window may hold, if that is not known

    def bounds(self, page):
        return max(page * PAGE, self.start), min((page + 1) * PAGE, self.end)

    def overlap(self, page, offset, data):
        """Where `data` begins and ends within the page's part of the window, and those bytes."""
        start, end = self.bounds(page)
        first, last = max(start, offset), min(end, offset + len(data))
        return first - start, last - start, bytes(data[first - offset : last - offset])

    def known(self, offset, length):
        return self.content[offset - self.start : offset - self.start + length]

    def put(self, offset, data):
        self.content[offset - self.start : offset - self.start + len(data)] = data

    def doubtful_pages(self, offset, length):
        pages = range(offset // PAGE, (offset + length - 1) // PAGE + 1)
        return [page for page in self.doubts if page in pages]

    def narrow(self, page, choices):
        self.doubts[page] = choices
        self.put(self.bounds(page)[0], next(iter(choices)))
        if len(choices) == 1:
            del self.doubts[page]

    def overwritten(self, page, offset, data):
        first, last, part = self.overlap(page, offset, data)
        return {old[:first] + part + old[last:] for old in self.doubts[page]}

    def written(self, offset, data):
        self.put(offset, data)
        for page in self.doubtful_pages(offset, len(data)):
            self.narrow(page, self.overwritten(page, offset, data))

    def perhaps_written(self, offset, data):
        for page in range(offset // PAGE, (offset + len(data) - 1) // PAGE + 1):
            start, end = self.bounds(page)
            self.doubts.setdefault(page, {bytes(self.known(start, end - start))})
            self.narrow(page, self.doubts[page] | self.overwritten(page, offset, data))

    def check(self, offset, found):
        """What a read has once returned must stay. Returns how many doubts it met."""
        pages = self.doubtful_pages(offset, len(found))
        for page in pages:
            first, last, part = self.overlap(page, offset, found)
            choices = {choice for choice in self.doubts[page] if choice[first:last] == part}
            self.narrow(page, choices or self.doubts[page])
        expected = self.known(offset, len(found))
        if found != expected:
            wrong = [i for i, (a, b) in enumerate(zip(found, expected)) if a != b]
            raise WrongBytes(
                f"{len(wrong)} wrong bytes from offset {offset + wrong[0]} to {offset + wrong[-1]}:"
                f" read {found[wrong[0]:][:8].hex()}, expected {expected[wrong[0]:][:8].hex()}")
        return len(pages)
