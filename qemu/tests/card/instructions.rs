//! Neither image holds an instruction that the 405 lacks.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::fixtures::{BOOT, build_image};

/// The 405's instructions, without their forms that record (`.`) or branch (`l`, `a`) differently.
/// Those that no image has needed are left out.
const INSTRUCTIONS: &str = "
    add addc adde addi addic addis addme addze subf subfc subfe subfic subfme subfze neg
    mulhw mulhwu mulli mullw divw divwu cmp cmpi cmpl cmpli cntlzw extsb extsh
    and andc andi andis eqv nand nor or orc ori oris xor xori xoris
    rlwimi rlwinm rlwnm slw sraw srawi srw
    b bl bc bcl bcctr bcctrl bclr bclrl tw twi rfi
    crand crandc creqv crnand crnor cror crorc crxor mcrf mfcr mtcrf
    lbz lbzu lbzux lbzx lha lhau lhaux lhax lhbrx lhz lhzu lhzux lhzx lwbrx lwz lwzu lwzux lwzx
    stb stbu stbux stbx sth sthbrx sthu sthux sthx stw stwbrx stwu stwux stwx lmw stmw
    lwarx stwcx sync isync eieio mfmsr mtmsr mfspr mtspr mftb tlbia tlbwe";

/// XER, LR, CTR, SRR0, SRR1, PVR, PID and EVPR.
const SPECIAL_REGISTERS: [&str; 8] = ["1", "8", "9", "26", "27", "287", "945", "982"];

/// The section that holds the 440's set-up.
const EXEMPT: &str = ".ppc440";

fn runs_on_the_405(word: u32, mnemonic: &str, operands: &[&str]) -> bool {
    // objdump names `mtdcr` after whichever register of the 403 has the same number.
    if word & 0xFC00_07FF == 0x7C00_0386 {
        return true;
    }
    let mnemonic = mnemonic.trim_end_matches(['.', '+', '-']);
    INSTRUCTIONS.split_whitespace().any(|supported| supported == mnemonic)
        && match mnemonic {
            // Later processors gave meaning to bits that the 405 reserves.
            "sync" => word == 0x7C00_04AC,
            "mfcr" | "mtcrf" => word & 1 << 20 == 0,
            "cmp" | "cmpi" | "cmpl" | "cmpli" => word & 1 << 21 == 0,
            "lwarx" => word & 1 == 0,
            "tlbwe" => word >> 11 & 31 <= 1,
            "mfspr" => SPECIAL_REGISTERS.contains(&operands[1]),
            "mtspr" => SPECIAL_REGISTERS.contains(&operands[0]),
            _ => true,
        }
}

/// The lines of the image's disassembly that a 405 cannot run.
fn find_unsupported_instructions(image: &Path) -> Vec<String> {
    let output = Command::new("powerpc-linux-gnu-objdump")
        .args(["--disassemble", "--disassemble-zeroes", "-M405,raw"])
        .arg(image)
        .output()
        .expect("objdump is installed; on Debian it is in binutils-powerpc-linux-gnu");
    let listing = String::from_utf8(output.stdout).unwrap();
    let sections = listing.split("Disassembly of section ").skip(1);
    let lines = sections.filter(|section| !section.starts_with(EXEMPT)).flat_map(str::lines);

    let mut checked = 0;
    let mut unsupported = Vec::new();
    for line in lines {
        let [_, bytes, text] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else { continue };
        let word = u32::from_str_radix(&bytes.replace(' ', ""), 16).unwrap();
        let fields: Vec<_> = text.split([' ', ',']).filter(|field| !field.is_empty()).collect();
        checked += 1;
        if !runs_on_the_405(word, fields[0], &fields[1..]) {
            unsupported.push(line.into());
        }
    }
    assert!(checked > 10_000, "objdump listed only {checked} instructions");
    unsupported
}

#[test]
fn both_images_are_405_code() {
    for name in ["boot", "firmware"] {
        assert_eq!(find_unsupported_instructions(&build_image(name)), [""; 0], "in {name}");
    }
}

#[test]
fn check_finds_each_injected_instruction() {
    let injected: [u32; 11] = [
        0x7C20_04AC, // lwsync
        0x7C71_0026, // mfocrf
        0x7C71_0120, // mtocrf
        0x7C64_289E, // isel
        0xFC22_182A, // fadd
        0xC823_0000, // lfd
        0x7C83_02F4, // popcntw
        0x7C23_2000, // cmpd
        0x7C6C_42A6, // the time base by mfspr
        0x41C2_0008, // a branch with a hint
        0x7C7F_0BA6, // mtspr to the 440's IVPR
    ];
    let mut bytes = BOOT.clone();
    let code = &mut bytes[0x4000..][..4 * injected.len()];
    code.copy_from_slice(injected.map(u32::to_be_bytes).as_flattened());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let unsupported = find_unsupported_instructions(file.path());
    assert_eq!(unsupported.len(), injected.len(), "{unsupported:#?}");
}
