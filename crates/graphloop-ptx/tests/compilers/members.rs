//! Which members of a struct a launch is proved to use, in what nvcc makes of `members.cu`.

use graphloop_ptx::{Launches, decode, used_difference};

use crate::toolkit::nvcc;

const HAS_DECAY: usize = 0;
const DECAY: usize = 4;
const N: usize = 8;
const SWEEPS: usize = 12;
const COUNT: usize = 16;
const LIMIT: usize = 20;
const X: usize = 24;
const DIMS: usize = 32;
const STRIDES: usize = 36;
/// The padding behind `has_decay`, `count` and `strides`.
const PADDING: [usize; 3] = [1, COUNT + 2, 52];

pub fn only_members_that_a_launch_uses_count() {
    for flags in ["-arch=sm_75", "-arch=sm_100 --use_fast_math"] {
        let text = decode(&nvcc("members.cu", flags)).unwrap();
        // Whether a change of one byte is found, in a struct of zeros but for these bytes.
        let is_used = |kernel, set: &[(usize, u8)], changed: usize| {
            let mut one = vec![0; 64];
            [(N, 200), (SWEEPS, 9)].iter().chain(set).for_each(|&(at, byte)| one[at] = byte);
            let mut other = one.clone();
            other[changed] += 1;
            let launches =
                Launches { arguments: [&[one], &[other]], grid: [2, 1, 1], block: [32, 1, 1] };
            let found = used_difference(&text, kernel, launches);
            assert!(found.is_none_or(|place| place == (0, changed)), "{found:?}");
            found.is_some()
        };
        assert!([N, SWEEPS, X].map(|at| is_used("step", &[], at)) == [true; 3], "{text}");
        assert!(is_used("step", &[(HAS_DECAY, 1)], DECAY), "{text}");
        assert!(!is_used("step", &[], DECAY) && !is_used("step", &[(N, 0)], SWEEPS));

        // The data may never call for `decay`.
        assert!(is_used("clip", &[], LIMIT) && !is_used("clip", &[], DECAY), "{text}");
        let strides = [0, 4, 8, 12].map(|at| is_used("strided", &[(DIMS, 2)], STRIDES + at));
        assert_eq!(strides, [true, true, false, false], "{text}");
        assert!(is_used("save", &[], COUNT) && !is_used("save", &[], LIMIT), "{text}");
        for (kernel, at) in ["step", "clip", "strided", "save"]
            .into_iter()
            .flat_map(|it| PADDING.map(|at| (it, at)))
        {
            assert!(!is_used(kernel, &[(HAS_DECAY, 1), (DIMS, 4)], at), "{kernel} at {at}");
        }
    }
}
