"""Makes a key with phe, and answers each line of input with a number in hexadecimal."""

import sys

from phe import paillier


def main() -> None:
    public, secret = paillier.generate_paillier_keypair(n_length=2048)
    for line in sys.stdin:
        match line.split():
            case ["p"]:
                answer = secret.p
            case ["q"]:
                answer = secret.q
            case ["encrypt", plain]:
                answer = public.raw_encrypt(int(plain, 16))
            case ["decrypt", ciphertext]:
                answer = secret.raw_decrypt(int(ciphertext, 16))
            case _:
                sys.exit(f"unknown question: {line}")
        print(f"{answer:x}", flush=True)


if __name__ == "__main__":
    main()
