//! Precomputed products of every subset of a few factors, with constant-time lookup.

use crypto_bigint::ctutils::{CtEq, CtSelect};
use crypto_bigint::modular::{FixedMontyForm, FixedMontyParams};
use crypto_bigint::{Uint, Word};
use zeroize::Zeroize;

/// Entry `i` is the product, in Montgomery form, of the factors whose bits are set in `i`.
pub struct SubsetProductTable<const LIMBS: usize>(Vec<Uint<LIMBS>>);

impl<const LIMBS: usize> SubsetProductTable<LIMBS> {
    pub fn new(factors: &[FixedMontyForm<LIMBS>], modulus: &FixedMontyParams<LIMBS>) -> Self {
        let mut products = Vec::with_capacity(1 << factors.len());
        products.push(*modulus.one());
        for factor in factors {
            let earlier = 1..products.len();
            products.push(factor.to_montgomery());
            for index in earlier {
                let product = FixedMontyForm::from_montgomery(products[index], modulus) * factor;
                products.push(product.to_montgomery());
            }
        }
        SubsetProductTable(products)
    }

    /// Multiplies `total` by the factors whose bits are set in `subset`. Reads every entry, so the
    /// memory access pattern is independent of `subset`.
    pub fn multiply(&self, total: &mut FixedMontyForm<LIMBS>, subset: Word) {
        let mut selected = [0; LIMBS];
        for (index, product) in (0..).zip(&self.0) {
            let mask = Word::ct_select(&0, &Word::MAX, subset.ct_eq(&index));
            selected.iter_mut().zip(product.as_words()).for_each(|(to, word)| *to |= word & mask);
        }
        *total *= FixedMontyForm::from_montgomery(selected.into(), total.params());
    }
}

impl<const LIMBS: usize> Drop for SubsetProductTable<LIMBS> {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}
