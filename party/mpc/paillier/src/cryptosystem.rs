//! Paillier's cryptosystem, with a modulus N of 2048 bits and the generator N + 1.

use crate::subset_product_table::SubsetProductTable;
use crate::{create_rng, generate_random_bytes};
use crypto_bigint::modular::{FixedMontyForm, FixedMontyParams};
use crypto_bigint::{Limb, NonZero, Odd, RandomMod, U1024, U2048, U4096, Word};
use crypto_primes::hazmat::{SetBits, SmallFactorsSieveFactory};
use crypto_primes::{Flavor, is_prime, sieve_and_find};
use std::num::NonZeroU16;
use zeroize::Zeroize;

/// Every integer of this many bits is less than N.
pub const PLAINTEXT_BITS: u32 = U2048::BITS - 1;

/// The key owner randomizes a ciphertext with a fixed N-th power raised to a random exponent of
/// `DIGITS` digits of `DIGIT_BITS` bits. Following Damgård, Jurik and Nielsen, the exponent is half
/// as long as N. A shorter one would be faster, but would need an additional hardness assumption.
const DIGIT_BITS: usize = 5;
const DIGITS: usize = (U2048::BITS as usize / 2).div_ceil(DIGIT_BITS);

/// An integer modulo N², in Montgomery form. Multiplying two ciphertexts adds their plaintexts.
pub type Ciphertext = FixedMontyForm<{ U4096::LIMBS }>;

/// An integer modulo p² or q².
type Residue = FixedMontyForm<{ U2048::LIMBS }>;

#[derive(Clone)]
pub struct PaillierPublicKey {
    pub modulus: Odd<U2048>,
    pub modulus_squared: FixedMontyParams<{ U4096::LIMBS }>,
}

impl PaillierPublicKey {
    /// Returns `None` if `modulus` is not 2048 bits long, has a factor below 2^16, or is a square
    /// or a prime.
    pub fn new(modulus: U2048) -> Option<PaillierPublicKey> {
        let divides = |divisor| modulus.rem_limb(NonZero::<Limb>::from_u16(divisor)) == Limb::ZERO;
        if modulus.bit_width() != U2048::BITS
            || (3..=u16::MAX).step_by(2).filter_map(NonZeroU16::new).any(divides)
            || modulus.checked_sqrt_vartime().is_some()
            || is_prime(Flavor::Any, &modulus)
        {
            return None;
        }
        let modulus = modulus.to_odd().into_option()?;
        let square = modulus.concatenating_square().to_odd().into_option()?;
        Some(PaillierPublicKey { modulus, modulus_squared: FixedMontyParams::new_vartime(square) })
    }

    /// Returns `None` if any number is at least N² or shares a factor with N. Rerandomization
    /// cannot remove such a factor from a reply, which would reveal whether that ciphertext was
    /// used.
    pub fn parse_ciphertexts(&self, numbers: &[U4096]) -> Option<Vec<Ciphertext>> {
        let ciphertexts =
            Vec::from_iter(numbers.iter().map(|it| Ciphertext::new(it, &self.modulus_squared)));
        let product = ciphertexts
            .iter()
            .fold(Ciphertext::one(&self.modulus_squared), |product, it| product * it);
        let remainder = product.retrieve().rem_vartime(self.modulus.as_nz_ref());
        let coprime = remainder.gcd_vartime(self.modulus.as_ref()) == U2048::ONE;
        (coprime && numbers.iter().all(|number| self.is_in_range(number))).then_some(ciphertexts)
    }

    fn is_in_range(&self, number: &U4096) -> bool {
        number < self.modulus_squared.modulus().as_ref()
    }

    /// The randomizer is uniform over all N-th powers. So multiplying another ciphertext by the
    /// result rerandomizes it, even against the key's owner.
    pub fn encrypt(&self, plaintext: &U2048) -> Ciphertext {
        let root = U2048::random_mod_vartime(&mut create_rng(), self.modulus.as_nz_ref());
        // `pow_vartime` leaks only the exponent, which is the public modulus.
        let noise =
            Ciphertext::new(&root.resize(), &self.modulus_squared).pow_vartime(&self.modulus);
        let scaled_plaintext: U4096 = plaintext.concatenating_mul(self.modulus.as_ref());
        Ciphertext::new(&scaled_plaintext.wrapping_add(&U4096::ONE), &self.modulus_squared) * noise
    }
}

/// Computes modulo p² and q², and combines the results by the Chinese remainder theorem.
pub struct PaillierSecretKey {
    pub public: PaillierPublicKey,
    p: CrtComponent,
    q: CrtComponent,
    /// 1/q², modulo p².
    q_squared_inverse: Residue,
}

impl PaillierSecretKey {
    pub fn generate() -> PaillierSecretKey {
        let (p, q) = rayon::join(generate_prime, generate_prime);
        PaillierSecretKey::from_primes(p, q)
    }

    /// `p` and `q` must differ, and their product must have 2048 bits.
    pub fn from_primes(p: Odd<U1024>, q: Odd<U1024>) -> PaillierSecretKey {
        let public = PaillierPublicKey::new(p.concatenating_mul(q.as_ref()))
            .expect("p * q is a valid 2048-bit modulus");
        let root = U2048::random_mod_vartime(&mut create_rng(), public.modulus.as_nz_ref());
        let (p, q) = rayon::join(
            || CrtComponent::new(p, &q, &public.modulus, &root),
            || CrtComponent::new(q, &p, &public.modulus, &root),
        );
        let q_squared_inverse = Residue::new(q.prime_squared.modulus(), &p.prime_squared)
            .invert()
            .expect("p and q differ");
        PaillierSecretKey { public, p, q, q_squared_inverse }
    }

    pub fn encrypt(&self, plaintext: &U2048) -> U4096 {
        let digits =
            generate_random_bytes::<DIGITS>().map(|byte| Word::from(byte) % (1 << DIGIT_BITS));
        let mod_q = self.q.encrypt(plaintext, &digits).retrieve();
        let difference =
            self.p.encrypt(plaintext, &digits) - Residue::new(&mod_q, &self.p.prime_squared);
        let high_term: U4096 = (difference * self.q_squared_inverse)
            .retrieve()
            .concatenating_mul(self.q.prime_squared.modulus().as_ref());
        high_term.wrapping_add(&mod_q.resize())
    }

    /// Returns `None` if `number` is not a valid ciphertext.
    pub fn decrypt(&self, number: &U4096) -> Option<U2048> {
        let number = Some(number).filter(|number| self.public.is_in_range(number))?;
        let mod_p = self.p.decrypt(number)?;
        let mod_q = self.q.decrypt(number)?;
        let p = self.p.prime.as_nz_ref();
        let difference = mod_q.rem(p).sub_mod(&mod_p, p).mul_mod(&self.p.decryption_factor, p);
        let high_term: U2048 = difference.concatenating_mul(self.q.prime.as_ref());
        Some(high_term.wrapping_add(&mod_q.resize()))
    }
}

impl Drop for PaillierSecretKey {
    fn drop(&mut self) {
        self.q_squared_inverse.zeroize();
    }
}

/// The search is variable-time. Every later operation on the prime is constant-time.
fn generate_prime() -> Odd<U1024> {
    let sieves = SmallFactorsSieveFactory::<U1024>::new(Flavor::Any, U1024::BITS, SetBits::TwoMsb);
    let test = |_: &mut _, candidate: &U1024| is_prime(Flavor::Any, candidate);
    let search_result =
        sieve_and_find(&mut create_rng(), sieves.expect("1024 bits is a valid prime size"), test);
    search_result.ok().flatten().expect("the sieve runs until it finds a prime").to_odd().unwrap()
}

/// The precomputed values for one of the two primes.
struct CrtComponent {
    prime: Odd<U1024>,
    prime_squared: FixedMontyParams<{ U2048::LIMBS }>,
    modulus: Residue,
    /// The negated inverse of the other prime, modulo this one.
    decryption_factor: U1024,
    /// For each digit position of the random exponent, the randomizer's base raised to every value
    /// of that digit.
    noise_tables: Vec<SubsetProductTable<{ U2048::LIMBS }>>,
}

impl CrtComponent {
    fn new(prime: Odd<U1024>, other: &U1024, modulus: &U2048, root: &U2048) -> CrtComponent {
        let square = FixedMontyParams::new(prime.concatenating_square().to_odd().unwrap());
        let inverse = other.rem(prime.as_nz_ref()).invert_odd_mod(&prime).expect("p and q differ");
        // The base is a square, so a ciphertext's Jacobi symbol is independent of the random
        // exponent.
        let mut power = Residue::new(root, &square).pow(modulus);
        let mut next_power = |_| {
            power = power.square();
            power
        };
        let noise = (0..DIGITS)
            .map(|_| {
                SubsetProductTable::new(
                    &std::array::from_fn::<_, DIGIT_BITS, _>(&mut next_power),
                    &square,
                )
            })
            .collect();
        let decryption_factor = inverse.neg_mod(prime.as_nz_ref());
        CrtComponent {
            prime,
            prime_squared: square,
            modulus: Residue::new(modulus, &square),
            decryption_factor,
            noise_tables: noise,
        }
    }

    fn encrypt(&self, plaintext: &U2048, digits: &[Word]) -> Residue {
        let mut total = Residue::new(plaintext, &self.prime_squared) * self.modulus
            + Residue::one(&self.prime_squared);
        self.noise_tables
            .iter()
            .zip(digits)
            .for_each(|(table, &digit)| table.multiply(&mut total, digit));
        total
    }

    fn decrypt(&self, number: &U4096) -> Option<U1024> {
        let prime = self.prime.as_nz_ref();
        let residue = Residue::new(
            &number.rem(self.prime_squared.modulus().as_nz_ref()),
            &self.prime_squared,
        );
        let power = residue.pow(&self.prime.wrapping_sub(&U1024::ONE)).retrieve();
        let (scaled, remainder) = power.div_rem(prime);
        (remainder == U1024::ONE).then(|| scaled.resize().mul_mod(&self.decryption_factor, prime))
    }
}

impl Drop for CrtComponent {
    fn drop(&mut self) {
        self.prime.zeroize();
        self.prime_squared.zeroize();
        self.modulus.zeroize();
        self.decryption_factor.zeroize();
    }
}
