"""What each character means to one vectorizer, learnt from Python a block at a time."""

from sparsewire._native.common.memory cimport hold

from struct import pack

IN_TOKEN, SPOILS_TOKEN = SW_IN_TOKEN, SW_SPOILS_TOKEN
CASED, CASE_IGNORABLE = SW_CASED, SW_CASE_IGNORABLE


cdef class Alphabet:
    """`describe(character)` gives its folded UTF-8, a role for each byte of that, and a casing.

    An ASCII character must fold to itself, or with `lowercase` to its lower case.
    """

    def __cinit__(self, describe, bint lowercase):
        self.describe, self.held = describe, []
        self.table.describe, self.table.owner = learn_block, <void*>self
        self.table.lowercase = lowercase
        for code in range(128):
            self.table.ascii_roles[code] = describe(chr(code))[1][0]
        sw_finish_alphabet(&self.table)

    cdef const uint8_t* learn(self, uint32_t number) except NULL:
        characters, pool = bytearray(), bytearray()
        for code in range(number * SW_BLOCK, (number + 1) * SW_BLOCK):
            text, roles, casing = self.describe(chr(code))
            if len(roles) != len(text):
                raise ValueError("each byte needs a role")
            offset = SW_BLOCK * sizeof(sw_character) + len(pool)
            characters += pack("<HBB", offset, len(text), casing)
            pool += text + roles
        # Sixteen bytes are copied, however few a character has.
        cdef const uint8_t* block = hold(bytes(characters + pool) + bytes(16), self.held)
        sw_publish_block(&self.table, number, block)
        return block


cdef const uint8_t* learn_block(void* owner, uint32_t number) except NULL with gil:
    # An exception, such as KeyboardInterrupt, stays set for the kernel's caller to raise.
    return (<Alphabet>owner).learn(number)
