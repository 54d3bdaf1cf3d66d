// graphloop's own kernels, for CUDA and HIP. The structs are documented in abi.rs and term.rs.
//
// GRAPHLOOP_STEERING: also set conditional handles and switch nodes (CUDA 12.4).
// GRAPHLOOP_KERNEL:   how the kernels are declared.

#ifndef GRAPHLOOP_KERNEL
#define GRAPHLOOP_KERNEL extern "C" __global__ void
#endif

#ifdef GRAPHLOOP_STEERING
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
#endif

namespace graphloop_control {

typedef unsigned int u32;
typedef unsigned long long u64;

struct Guard { const u32* word; u32 low, span; };
struct Test { const void* address; u64 sign, magnitude, low, span, valid_low, valid_span; u32 width, invert; };
struct Operand { u64 value; u32 width, format; };
struct alignas(16) Term { Operand sides[2]; u32 accepts, if_true, if_false, is_last; };
struct Move { Guard guard; void* to; u64 from, count, width; };
struct Header { u64 launches, polled_at, cancelled; };
struct State { u32 word, arrivals; u64 passes, decisions; };
struct SwitchTable { u64 applied; };
struct SwitchEntry { u64 node; u32 low, span; };
struct Op {
  Test test;
  Guard guard;
  State* state;
  u64* tally;
  Header* header;
  volatile u64* ring;
  volatile u64* mailbox;
  SwitchTable* table;
  u64 handle, cap, poll_ticks;
  u32 flags, done, next, table_len, tallies, slot_mask;
};
enum { ROW = 4 };
struct Row { Op ops[ROW]; };
enum { BATCH = 8, PIECE = 4096 };
struct Span { u64 to, from, bytes; };
struct Batch { Span spans[BATCH]; };

enum : u32 { HANDLE = 1, DO_FIRST = 2, PUBLISH = 4, REARM = 8, INDEX = 16, SWITCH_NODE = 32, STOP_CLOCK = 64 };
enum : u64 { STOP_CAP = 1, STOP_CANCELLED = 2, STOP_NAN = 4 };
enum : u32 { UNSIGNED, SIGNED, FLOAT, BFLOAT };
enum : u32 { LESS = 1, EQUAL = 2, GREATER = 4, HOLDS = ~0u };
enum { ENTRIES, PASSES, STOPS, MOST };

// Lets the next kernel start, then waits for the previous one. Nothing touches memory before it.
__device__ inline void arrive() {
#ifdef GRAPHLOOP_SHIPPED_PTX
  asm volatile("//sm_90 griddepcontrol.launch_dependents;\n\t//sm_90 griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline u64 now() {
#if defined(__HIP_DEVICE_COMPILE__) && defined(__AMDGCN__)
  return wall_clock64();
#elif defined(__CUDA_ARCH__)
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
#else
  return 0;
#endif
}

__device__ inline bool admits(u32 low, u32 span, u32 value) { return value - low <= span; }

__device__ inline bool runs(const Guard& guard) { return !guard.word || admits(guard.low, guard.span, *guard.word); }

__device__ inline u64 load(const void* address, u32 width) {
  return width == 4   ? *static_cast<const u32*>(address)
         : width == 1 ? *static_cast<const unsigned char*>(address)
         : width == 8 ? *static_cast<const u64*>(address)
                      : *static_cast<const unsigned short*>(address);
}

__device__ inline double as_double(u64 bits) {
  union { u64 bits; double real; } both = {bits};
  return both.real;
}

// The value of a shorter float. It uses no such float, whose subnormals a GPU may flush.
__device__ inline double widen(u64 bits, u32 exponent_bits, u32 fraction_bits) {
  const u64 sign = bits >> (exponent_bits + fraction_bits), top = (1ull << exponent_bits) - 1;
  const u64 rest = (bits ^ sign << (exponent_bits + fraction_bits)) << (52 - fraction_bits);
  if (rest >> 52 == top) return as_double(sign << 63 | 0x7ffull << 52 | rest);
  return as_double(sign << 63 | rest) * as_double((2046 - top / 2) << 52);
}

// Only an integer has a `whole`.
struct Number { double real; u64 whole; };

__device__ inline Number number(const Operand& side, u64 bits) {
  if (side.format == UNSIGNED) return {double(bits), bits};
  if (side.format == SIGNED) {
    const u32 unused = (64 - 8 * side.width) & 63;
    const long long whole = static_cast<long long>(bits << unused) >> unused;
    return {double(whole), u64(whole)};
  }
  if (side.width % 8 == 0) return {as_double(bits), 0};
  const u32 exponent_bits = side.width == 2 && side.format == FLOAT ? 5 : 8;
  return {widen(bits, exponent_bits, 8 * side.width - 1 - exponent_bits), 0};
}

__device__ inline u64 bits_of(const Operand& side) {
  return side.width ? load(reinterpret_cast<const void*>(side.value), side.width) : side.value;
}

// A joined test. It is a function of its own, so that a simple test fetches none of its code.
__device__ inline __attribute__((noinline)) u64 evaluate(const Term* terms) {
  u32 deciding = 0;
  bool met_nan = false;
#pragma unroll 1
  for (u32 i = 0;; ++i) {
    const Term term = terms[i];
    const u64 left_bits = bits_of(term.sides[0]), right_bits = bits_of(term.sides[1]);
    const Number left = number(term.sides[0], left_bits), right = number(term.sides[1], right_bits);
    u32 found = left.real < right.real ? LESS : left.real > right.real ? GREATER : left.real == right.real ? EQUAL : 0u;
    // Integers that round to one double may still differ, but not in sign.
    if (found == EQUAL && term.sides[0].format < FLOAT && term.sides[1].format < FLOAT && left.whole != right.whole)
      found = left.whole < right.whole ? LESS : GREATER;
    met_nan |= !found;
    if (i == deciding) deciding = term.accepts & found ? term.if_true : term.if_false;
    if (term.is_last) return deciding == HOLDS ? 1 : 2 * met_nan;
  }
}

__device__ inline bool is_joined(const Test& test) { return __builtin_expect(test.width == 0, 0); }

// A branch between a kernel's loads would delay the later ones, so the usual path has none.
template <bool Usual>
__device__ inline u64 read_key(const Test& test) {
  if (!Usual && is_joined(test)) return evaluate(static_cast<const Term*>(test.address));
  const u64 bits = load(test.address, test.width);
  return bits ^ test.sign ^ (bits & test.sign ? test.magnitude : 0);
}

__device__ inline bool is_number(const Test& test, u64 key) { return key - test.valid_low <= test.valid_span; }

__device__ inline bool holds(const Test& test, u64 key) {
  return is_number(test, key) && (key - test.low <= test.span) != (test.invert != 0);
}

__device__ inline void steer(const Op& op, u32 value) {
#ifdef GRAPHLOOP_STEERING
  if (op.flags & HANDLE) cudaGraphSetConditional(op.handle, value);
#else
  (void)op, (void)value;
#endif
}

// Called by the whole block with thread 0's `word`. Touches only the nodes that change.
__device__ inline void switch_nodes(const Op& op, u32 word, u64 applied) {
#ifdef GRAPHLOOP_STEERING
  __shared__ u32 wanted;
  if (threadIdx.x == 0) wanted = word;
  __syncthreads();
  word = wanted;
  if (applied == word + 1ull) return;
  if (threadIdx.x == 0) op.table->applied = word + 1ull;
  const SwitchEntry* entries = reinterpret_cast<const SwitchEntry*>(op.table + 1);
  for (u32 i = threadIdx.x; i < op.table_len; i += blockDim.x) {
    SwitchEntry entry = entries[i];
    bool on = admits(entry.low, entry.span, word);
    if (!applied || on != admits(entry.low, entry.span, u32(applied - 1)))
      cudaGraphKernelNodeSetEnabled(reinterpret_cast<cudaGraphDeviceNode_t>(entry.node), on);
  }
#else
  (void)op, (void)word, (void)applied;
#endif
}

// Only a kernel that switches nodes has more than one thread.
__device__ inline bool switches(const Op& op) {
#ifdef GRAPHLOOP_STEERING
  return __builtin_expect(op.table != nullptr, 0);
#else
  return (void)op, false;
#endif
}

__device__ inline bool is_usual(const Op& op) { return __builtin_expect(!switches(op) && op.test.width, 1); }

__device__ inline volatile u64* slot(const Op& op, u64 launch) {
  return op.ring + (launch & op.slot_mask) * (op.tallies + 2ull);
}

// The host reads a slot only after the launch's event, so the order of these stores is free.
__device__ inline void publish(const Op& op, u64 launch, u32 first, u32 stride) {
  volatile u64* out = slot(op, launch);
  u64* tallies = reinterpret_cast<u64*>(op.header + 1);
#pragma unroll 4
  for (u32 i = first; i < op.tallies; i += stride) {
    out[2 + i] = tallies[i];
    tallies[i] = 0;
  }
  if (first) return;
  out[1] = launch + 1;
  *op.header = Header{launch + 1, 0, 0};
}

__device__ inline bool cancelled(const Op& op, const Header& header) {
  if (header.cancelled) return true;
  u64 time = now();
  if (time - header.polled_at < op.poll_ticks) return false;
  op.header->polled_at = time;
  if (*slot(op, header.launches) != header.launches + 1) return false;
  op.header->cancelled = 1;
  return true;
}

// Decides whether a loop goes on, and returns the new guard word. All loads come first, so that
// they cost one trip to memory.
template <bool Entering, bool Usual>
__device__ inline u32 decide(const Op& op) {
  const bool here = !Entering || runs(op.guard);
  const State state = Entering ? State{} : *op.state;
  const Header header = *op.header;
  const u64 entries = op.tally[ENTRIES], total = op.tally[PASSES], stops = op.tally[STOPS], most = op.tally[MOST];
  const u64 key = read_key<Usual>(op.test);
  if (Entering ? !here : state.word == 0) {
    op.state->word = 0;
    steer(op, 0);
    return 0;
  }

  const u64 passes = state.passes + (state.word < op.done ? state.word : op.done);
  const u64 left = op.cap - passes;
  u32 word = left < op.next ? u32(left) : op.next;
  u64 stop = 0;
  if (Entering && (op.flags & DO_FIRST)) {
    if (header.cancelled) word = 1;
  } else if (!holds(op.test, key)) {
    word = 0, stop = is_number(op.test, key) ? 0 : u64(STOP_NAN);
  } else if (left == 0) {
    stop = STOP_CAP;
  } else if (cancelled(op, header)) {
    word = 0, stop = STOP_CANCELLED;
  }

  if (op.mailbox) *op.mailbox = (state.decisions + 1) << 1 | (word != 0);
  steer(op, word != 0);
  if (word) {
    *op.state = State{word, 0, passes, state.decisions + 1};
    return word;
  }
  *op.state = State{op.flags & REARM ? ~0u : 0u, 0, 0, 0};
  op.tally[ENTRIES] = entries + 1, op.tally[PASSES] = total + passes, op.tally[STOPS] = stops | stop;
  op.tally[MOST] = passes > most ? passes : most;
  if (op.flags & PUBLISH) publish(op, header.launches, 0, 1);
  return 0;
}

// Picks a branch's arm, and returns the new guard word.
template <bool Usual>
__device__ inline u32 pick(const Op& op) {
  const bool here = runs(op.guard);
  const u64 key = read_key<Usual>(op.test), index = key - op.test.low;
  const u32 arm = op.flags & INDEX ? (index < op.done ? u32(index) : op.done) : !holds(op.test, key);
  const u32 word = here ? arm + 1 : 0;
  if (op.mailbox) *op.mailbox = word + 1ull;
  op.state->word = word;
  if (here) atomicAdd(op.tally + arm, 1ull);
  steer(op, op.flags & SWITCH_NODE ? word - 1 : word == op.next + 1);
  if (__builtin_expect(op.flags & PUBLISH, 0)) publish(op, op.header->launches, 0, 1);
  return word;
}

template <class T>
__device__ inline void move_as(const Move& move, const T* from, T value) {
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < move.count; i += u64(gridDim.x) * blockDim.x)
    static_cast<T*>(move.to)[i] = from ? from[i] : value;
}

struct alignas(16) Wide { u64 low, high; };

template <bool Copying>
__device__ inline void move_all(const Move& move) {
  arrive();
  if (!runs(move.guard)) return;
  const void* from = Copying ? reinterpret_cast<const void*>(move.from) : nullptr;
  switch (move.width) {
    case 16: return move_as(move, static_cast<const Wide*>(from), Wide{move.from, move.from});
    case 8: return move_as(move, static_cast<const u64*>(from), move.from);
    case 4: return move_as(move, static_cast<const u32*>(from), u32(move.from));
    case 2: return move_as(move, static_cast<const unsigned short*>(from), static_cast<unsigned short>(move.from));
    default: return move_as(move, static_cast<const unsigned char*>(from), static_cast<unsigned char>(move.from));
  }
}

// Copies the piece of a span that starts at byte `at`, with all threads of the block.
__device__ inline void copy_piece(const Span& span, u64 at) {
  const u32 bytes = span.bytes - at < PIECE ? u32(span.bytes - at) : u32(PIECE);
  const u32 wide = (span.to | span.from) % sizeof(Wide) ? 0 : bytes / u32(sizeof(Wide));
#pragma unroll 1
  for (u32 i = threadIdx.x; i < wide; i += blockDim.x)
    reinterpret_cast<Wide*>(span.to + at)[i] = reinterpret_cast<const Wide*>(span.from + at)[i];
#pragma unroll 1
  for (u32 i = wide * u32(sizeof(Wide)) + threadIdx.x; i < bytes; i += blockDim.x)
    reinterpret_cast<char*>(span.to + at)[i] = reinterpret_cast<const char*>(span.from + at)[i];
}

// The guard value that the nodes are set for, plus one.
__device__ inline u64 applied_word(const Op& op) { return switches(op) ? op.table->applied : 0; }

template <bool Usual>
__device__ inline void gate(const Op& op) {
  const u64 applied = Usual ? 0 : applied_word(op);
  u32 word = op.state->word;
  if (holds(op.test, read_key<Usual>(op.test))) return;
  if (word > op.done) {
    word = op.done;
    if (threadIdx.x == 0) op.state->word = word;
  }
  if (!Usual && switches(op)) switch_nodes(op, word, applied);
}

// These kernels spend their time fetching instructions, so the usual case has a short path of its own.

GRAPHLOOP_KERNEL graphloop_enter(const Op op) {
  arrive();
  if (is_usual(op)) return void(decide<true, true>(op));
  const u64 applied = applied_word(op);
  const u32 word = threadIdx.x == 0 ? decide<true, false>(op) : 0;
  if (switches(op)) switch_nodes(op, word, applied);
}

GRAPHLOOP_KERNEL graphloop_step(const Op op) {
  arrive();
  if (is_usual(op)) return void(decide<false, true>(op));
  const u64 applied = applied_word(op);
  const u32 word = threadIdx.x == 0 ? decide<false, false>(op) : 0;
  // A loop that ends leaves its node, so the nodes inside may stay as they are.
  if (switches(op)) switch_nodes(op, word || !applied ? word : u32(applied - 1), applied);
}

GRAPHLOOP_KERNEL graphloop_gate(const Op op) {
  arrive();
  if (is_usual(op)) return gate<true>(op);
  gate<false>(op);
}

GRAPHLOOP_KERNEL graphloop_branch(const Op op) {
  arrive();
  if (is_usual(op)) return void(pick<true>(op));
  const u64 applied = applied_word(op);
  const u32 word = threadIdx.x == 0 ? pick<false>(op) : 0;
  if (switches(op)) switch_nodes(op, word, applied);
}

GRAPHLOOP_KERNEL graphloop_row(const Row row) {
  arrive();
#pragma unroll 1
  for (u32 i = 0; i < ROW && row.ops[i].state; ++i) {
    const Op& op = row.ops[i];
    if ((is_joined(op.test) ? pick<false>(op) : pick<true>(op)) == op.next + 1) return;
  }
}

GRAPHLOOP_KERNEL graphloop_select(const Op op) {
  arrive();
  steer(op, runs(op.guard));
}

GRAPHLOOP_KERNEL graphloop_mark(const Op op) {
  arrive();
  if (runs(op.guard)) *op.tally += op.flags & STOP_CLOCK ? now() : 0 - now();
}

GRAPHLOOP_KERNEL graphloop_publish(const Op op) {
  arrive();
  const u64 launch = op.header->launches;
  __syncthreads();
  publish(op, launch, threadIdx.x, blockDim.x);
}

GRAPHLOOP_KERNEL graphloop_copy(const Move move) { move_all<true>(move); }

GRAPHLOOP_KERNEL graphloop_fill(const Move move) { move_all<false>(move); }

GRAPHLOOP_KERNEL graphloop_count(const Move move) {
  arrive();
  if (runs(move.guard)) ++*static_cast<u64*>(move.to);
}

GRAPHLOOP_KERNEL graphloop_batch(const Batch batch) {
  // The blocks take the pieces of all the spans in turn. This is the block's next, in bytes from the span's start.
  u64 at = u64(blockIdx.x) * PIECE;
#pragma unroll 1
  for (u32 i = 0; i < BATCH && batch.spans[i].bytes; ++i) {
    const Span& span = batch.spans[i];
    for (; at < span.bytes; at += u64(gridDim.x) * PIECE) copy_piece(span, at);
    at -= (span.bytes + PIECE - 1) / PIECE * PIECE;
  }
}

}  // namespace graphloop_control
