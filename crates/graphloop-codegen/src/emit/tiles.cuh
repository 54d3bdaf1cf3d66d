// Products of 16-bit matrices, by the tensor cores' instruction for 16 rows, 8 columns and 16 terms.
// A sum may take its terms in any order, so each thread takes eight in a row, for two instructions.
struct alignas(16) Eight { u32 pairs[4]; };

// `at(k)` is the address of a term. Those from `TERMS` on count as zeros.
template <int TERMS, bool IS_ALONG, class At> FN Eight eight_terms(int k, At at) {
    Eight terms = {};
    if (IS_ALONG) return TERMS % 32 == 0 || k < TERMS ? *(const Eight*)at(k) : terms;
    UNROLL(8)
    for (int each = 0; each < 8; each++)
        if (TERMS % 32 == 0 || k + each < TERMS) terms.pairs[each / 2] |= u32(at(k + each)->bits) << each % 2 * 16;
    return terms;
}

template <int TERMS, int DOWN, int ACROSS, int SHARES, bool LEFT_IS_ALONG, bool RIGHT_IS_ALONG, class Left, class Right>
FN void sum_tile(float (&sums)[DOWN * ACROSS][4], int share, Left left, Right right) {
    const int group = this_thread() % 32 / 4, quarter = this_thread() % 4;
    UNROLL(2)
    for (int step = share; step < (TERMS + 31) / 32; step += SHARES) {
        Eight a[2 * DOWN], b[ACROSS];
        const int k = 32 * step + 8 * quarter;
        UNROLL(4)
        for (int i = 0; i < 2 * DOWN; i++)
            a[i] = eight_terms<TERMS, LEFT_IS_ALONG>(k, [&](int k) { return left(8 * i + group, k); });
        UNROLL(4)
        for (int j = 0; j < ACROSS; j++)
            b[j] = eight_terms<TERMS, RIGHT_IS_ALONG>(k, [&](int k) { return right(8 * j + group, k); });
        UNROLL(16)
        for (int each = 0; each < 2 * DOWN * ACROSS; each++) {
            const int half = each / (DOWN * ACROSS) * 2, i = each / ACROSS % DOWN, j = each % ACROSS;
            const u32 *upper = a[2 * i].pairs + half, *lower = a[2 * i + 1].pairs + half, *column = b[j].pairs + half;
            multiply_add(left(0, 0), sums[i * ACROSS + j], upper[0], lower[0], upper[1], lower[1], column[0], column[1]);
        }
    }
}

// All threads of the block call it. `left(row, k)` and `right(column, k)` are addresses.
template <int ROWS, int COLUMNS, int TERMS, int DOWN, int ACROSS, int TOGETHER, int SHARES, bool LEFT_IS_ALONG, bool RIGHT_IS_ALONG, class Left, class Right, class Store>
FN void tiled_product(int rows, Left left, Right right, Store store) {
    constexpr int WIDE = (COLUMNS + 31) / 32, TILES = (ROWS + 31) / 32 * WIDE, SUMS = DOWN * ACROSS * 128;
    float* const workspace = (float*)shared_memory();
    const int warp = this_thread() / 32;
    const bool is_aligned = !((LEFT_IS_ALONG * u64(left(0, 0)) | RIGHT_IS_ALONG * u64(right(0, 0))) & 15);
    UNROLL(1)
    for (int first = 0; first < TILES; first += TOGETHER) {
        const int tile = first + warp / SHARES, top = tile / WIDE * 32, start = tile % WIDE * 32;
        if (warp < TOGETHER * SHARES && top < rows) {
            float sums[DOWN * ACROSS][4] = {};
            const auto own_left = [&](int row, int k) { return left(minimum(top + row, rows - 1), k); };
            const auto own_right = [&](int column, int k) { return right(minimum(start + column, COLUMNS - 1), k); };
            if (is_aligned) sum_tile<TERMS, DOWN, ACROSS, SHARES, LEFT_IS_ALONG, RIGHT_IS_ALONG>(sums, warp % SHARES, own_left, own_right);
            else sum_tile<TERMS, DOWN, ACROSS, SHARES, false, false>(sums, warp % SHARES, own_left, own_right);
            UNROLL(32)
            for (int each = 0; each < SUMS / 32; each++) workspace[warp * SUMS + each * 32 + this_thread() % 32] = sums[each / 4][each % 4];
        }
        block_barrier();
        UNROLL(1)
        for (int at = this_thread(); at < TOGETHER * SUMS; at += THREADS) {
            const int tile = first + at / SUMS, fragment = at % SUMS / 128;
            const int row = tile / WIDE * 32 + fragment / ACROSS * 16 + at / 64 % 2 * 8 + at % 32 / 4;
            const int column = tile % WIDE * 32 + fragment % ACROSS * 8 + at % 4 * 2 + at / 32 % 2;
            if (row >= rows || column >= COLUMNS) continue;
            float sum = 0;
            UNROLL(16)
            for (int share = 0; share < SHARES; share++) sum += workspace[(at / SUMS * SHARES + share) * SUMS + at % SUMS];
            store(row, column, sum);
        }
        block_barrier();
    }
}
