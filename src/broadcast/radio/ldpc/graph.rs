//! The base graphs of 3GPP TS 38.212, section 5.3.2, and their parity bits.

/// A lifting size is one of these times a power of two, and uses the set of shifts with the same index.
const SET_BASES: [usize; 8] = [2, 3, 5, 7, 9, 11, 13, 15];
const MAX_LIFTING_SIZE: usize = 384;
/// The first rows, whose parity bits depend on each other. Every later row has its own parity column.
pub const CORE_ROW_COUNT: usize = 4;

/// Which of the standard's two graphs a code is lifted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaseGraph {
    /// For long blocks and high rates.
    One,
    /// For short blocks and low rates.
    Two,
}

impl BaseGraph {
    /// The standard's choice for `k` message bits and `n` transmitted bits.
    pub fn for_code(k: usize, n: usize) -> Self {
        if k <= 292 || (k <= 3824 && 100 * k <= 67 * n) || 4 * k <= n { Self::Two } else { Self::One }
    }

    /// The maximum number of message bits in a block.
    pub fn get_max_message_length(self) -> usize {
        self.get_shape()[1] * MAX_LIFTING_SIZE
    }

    /// The number of rows, and the number of columns of message bits.
    pub(super) fn get_shape(self) -> [usize; 2] {
        if self == Self::One { [46, 22] } else { [42, 10] }
    }

    /// The smallest lifting size that holds `k` bits, and the index of its set.
    pub(super) fn choose_lifting(self, k: usize) -> (usize, usize) {
        let column_count = match (self, k) {
            (Self::One, _) => 22,
            (_, 641..) => 10,
            (_, 561..) => 9,
            (_, 193..) => 8,
            _ => 6,
        };
        let sizes = SET_BASES.iter().enumerate().flat_map(|(set, base)| (0..8).map(move |power| (base << power, set)));
        sizes.filter(|(size, _)| column_count * size >= k).min().expect("k is at most the maximum message length")
    }

    /// The first `row_count` rows of the matrix for messages of `k` bits.
    pub(super) fn lift(self, k: usize, row_count: usize) -> LiftedGraph {
        let table = match self {
            Self::One => include_str!("../../../../data/ldpc/bg1.csv"),
            Self::Two => include_str!("../../../../data/ldpc/bg2.csv"),
        };
        let ((lifting_size, set), mut layers) = (self.choose_lifting(k), vec![Vec::new(); self.get_shape()[0]]);
        for line in table.lines().skip(1) {
            let entry: Vec<usize> =
                line.split(',').map(|cell| cell.parse().expect("the table holds integers")).collect();
            layers[entry[0]].push([entry[1], entry[2 + set] % lifting_size]);
        }
        layers.truncate(row_count);
        LiftedGraph { lifting_size, column_count: self.get_shape()[1] + row_count, layers }
    }
}

/// A parity-check matrix that consists of cyclically shifted identity matrices.
#[derive(Clone, Debug)]
pub struct LiftedGraph {
    /// The size of each identity matrix.
    pub lifting_size: usize,
    /// The number of block columns.
    pub column_count: usize,
    /// For each block row, the block column and the shift of each identity matrix.
    pub layers: Vec<Vec<[usize; 2]>>,
}

impl LiftedGraph {
    /// Sets the parity bits of `codeword`, which must be zeros, so that it satisfies every check.
    pub(super) fn fill_parity_bits(&self, codeword: &mut [u8]) {
        let (lifting_size, first_parity_column) = (self.lifting_size, self.column_count - self.layers.len());
        let mut solve_column = |rows: &[Vec<[usize; 2]>], unknown_column: usize| {
            let mut syndrome = vec![0; lifting_size];
            for &[column, shift] in rows.iter().flatten() {
                let (wrapped, unwrapped) = codeword[column * lifting_size..][..lifting_size].split_at(shift);
                let (head, tail) = syndrome.split_at_mut(lifting_size - shift);
                for (sums, bits) in [(head, unwrapped), (tail, wrapped)] {
                    sums.iter_mut().zip(bits).for_each(|(sum, bit)| *sum ^= bit);
                }
            }
            // Equal shifts of the unknown column cancel in pairs, and one remains.
            let entries = rows.iter().flatten().filter(|[column, _]| *column == unknown_column);
            syndrome.rotate_right(entries.fold(0, |remaining, [_, shift]| remaining ^ shift));
            codeword[unknown_column * lifting_size..][..lifting_size].copy_from_slice(&syndrome);
        };
        // In the sum of the core rows, every parity column but the first cancels. Each row then has one unknown column.
        solve_column(&self.layers[..CORE_ROW_COUNT], first_parity_column);
        for column in 1..self.layers.len() {
            let row = if column < CORE_ROW_COUNT { column - 1 } else { column };
            solve_column(&self.layers[row..=row], first_parity_column + column);
        }
    }
}
