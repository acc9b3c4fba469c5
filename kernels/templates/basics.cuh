// Types, integer arithmetic, and moving words.
template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::Type;

using Register = Either<INTEGER || ACC_F16, u32, float>;  // as the instruction accumulates
using Sum = Either<INTEGER, int, float>;
template <int BYTES>
using Piece = Either<BYTES <= 2, Either<BYTES == 2, u16, u8>, Either<BYTES == 4, u32, Either<BYTES == 8, u32x2, u32x4>>>;

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a > b ? a : b; }
constexpr int cdiv(int a, int b) { return (a + b - 1) / b; }
constexpr int bytes_of(u32 elements) { return elements * ELEMENT_BITS / 8; }
constexpr int PER_WORD = 32 / ELEMENT_BITS;

template <class T>
DEVICE u32 word_of(T value) { return T(0.5f) == 0 ? u32(value) : as_bits(value); }  // of an int or a float
DEVICE Sum as_sum(u32 bits) { return INTEGER ? Sum(int(bits)) : Sum(as_float(bits)); }

// Puts a piece at a bit offset of an array of words. A narrow piece needs zeros there.
template <class T>
DEVICE void place(u32* words, int bit, T piece) {
  words += bit / 32;
  if constexpr (sizeof(T) < 4) words[0] |= u32(piece) << bit % 32;
  if constexpr (sizeof(T) == 4) words[0] = piece;
  if constexpr (sizeof(T) >= 8) words[0] = piece.x, words[1] = piece.y;
  if constexpr (sizeof(T) == 16) words[2] = piece.z, words[3] = piece.w;
}

// Loads BYTES from an address that is a multiple of VECTOR_BYTES. Those past `valid_bytes` are not read, and are zero.
template <int BYTES, int VECTOR_BYTES>
DEVICE void load_masked(u32* words, u64 from, int valid_bytes) {
  constexpr int STEP = lesser(BYTES, VECTOR_BYTES);
#pragma unroll
  for (int word = 0; word < BYTES / 4; ++word) words[word] = 0;
#pragma unroll
  for (int at = 0; at < BYTES; at += STEP)
    if (at + STEP <= valid_bytes) place(words, at * 8, read_global<Piece<STEP>>(from + at));
  if constexpr (STEP > greater(1, bytes_of(1))) {  // the end of a row may cut a vector
#pragma unroll 1
    for (int at = valid_bytes & -STEP; at < valid_bytes; ++at) {
      const u32 byte = u32(read_global<u8>(from + at)) << at % 4 * 8;
#pragma unroll
      for (int word = 0; word < BYTES / 4; ++word) words[word] |= word == at / 4 ? byte : 0;
    }
  }
}
