from libc.stdint cimport uint8_t, uint16_t, uint32_t


cdef extern from "folding.h" nogil:
    enum:
        SW_BLOCK
        SW_BLOCKS
        SW_IN_TOKEN
        SW_SPOILS_TOKEN
        SW_CASED
        SW_CASE_IGNORABLE

    ctypedef struct sw_character:
        uint16_t offset
        uint8_t size
        uint8_t casing

    ctypedef struct sw_alphabet:
        const uint8_t* blocks[SW_BLOCKS]
        const uint8_t* (*describe)(void* owner, uint32_t block) except NULL nogil
        void* owner
        uint8_t ascii_roles[128]
        bint lowercase

    void sw_finish_alphabet(sw_alphabet* alphabet)
    void sw_publish_block(sw_alphabet* alphabet, uint32_t number, const uint8_t* block)


cdef class Alphabet:
    cdef sw_alphabet table
    cdef object describe
    cdef list held
    cdef const uint8_t* learn(self, uint32_t number) except NULL
