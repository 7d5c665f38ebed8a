"""Feeds `registry-host run` files as NumPy and safetensors save them, and damaged ones.

python3 saved_files.py registry-host run --device cpu
"""

import io
import json
import resource
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy

COMMAND = sys.argv[1:]
BASE = np.arange(24).reshape(2, 3, 4)


def run(*args):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, timeout=60)


def reads(source, expected, *extra):
    for output in ("out.npy", "out.safetensors"):
        done = run("map", source, "--attr", "expr=a", "-o", output, *extra)
        assert done.returncode == 0, (source, done.stderr)
    for actual in (np.load("out.npy"), safetensors.numpy.load_file("out.safetensors")["output0"]):
        assert actual.dtype == expected.dtype.newbyteorder("="), (source, actual.dtype)
        np.testing.assert_array_equal(actual, expected.astype(actual.dtype), strict=True)


def refuses(source, words, *extra):
    Path("out.npy").write_bytes(b"kept")
    done = run("relu", source, "-o", "out.npy", *extra)
    assert (done.returncode, done.stdout) == (2, ""), (source, done)
    assert words in done.stderr, (source, done.stderr)
    assert Path("out.npy").read_bytes() == b"kept"


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def saved(name, contents):
    Path(name).write_bytes(contents)
    return name


def good_files():
    arrays = [
        BASE.astype(order + code) for code in ("f2", "f4", "f8", "i4", "i8", "u4") for order in "<>"
    ]
    arrays += [(BASE - 5).astype("i1")]
    arrays += [BASE.astype("u1"), BASE % 3 == 0, np.asfortranarray(BASE.astype(">f4"))]
    arrays += [np.array(2.5), np.zeros((0, 3), "f4"), np.array([np.nan, -np.inf, 2**53 - 1])]
    for array in [*arrays, np.array([2**62 + 1, -(2**63)])]:
        reads(saved("x.npy", npy(array)), array)
    for version in [(1, 0), (2, 0), (3, 0)]:
        reads(saved("x.npy", npy(BASE, version)), BASE)
    for code in ("i1", ">i2", "u2", "u8"):
        array = (BASE - 5 * ("i" in code)).astype(code)
        reads(saved("x.npy", npy(array)), array.astype("f4"), "--cast", "f32")
    for save in (np.savez, np.savez_compressed):
        save("x.npz", first=BASE, **{"a:b": BASE.T / 4})
        reads("x.npz:first", BASE)
        reads("x.npz:a:b", BASE.T / 4)
        save("x.npz", BASE)
        reads("x.npz", BASE)
    tensors = {"w.0": BASE.astype("f2"), "mask": BASE > 3, "step": np.array(7), "none": np.zeros(0)}
    safetensors.numpy.save_file(tensors, "x.safetensors", metadata={"format": "np"})
    for name, array in tensors.items():
        reads(f"x.safetensors:{name}", array)


def bad_files():
    whole = npy(BASE.astype("f4"))
    lying = whole.replace(b"(2, 3, 4), }" + b" " * 8, b"(20000000000, 4), }".ljust(20))
    refuses(saved("x.npy", b""), "empty")
    refuses(saved("x.npy", b"1,2,3\n4,5,6\n"), "not a .npy")
    refuses(saved("x.npy", whole[:40]), "truncated")
    refuses(saved("x.npy", whole[:-1]), "needs 96 bytes, but 95")
    refuses(saved("x.npy", lying), "needs 320000000000 bytes")
    refuses(saved("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), "the limit is")
    refuses(saved("x.npy", npy(np.array([{}, None]))), "object array")
    refuses(saved("x.npy", npy(np.zeros(2, "f4,i4"))), "structured")
    refuses(saved("x.npy", npy(np.zeros(2, "c8"))), "c8")
    refuses(saved("x.npy", npy(BASE.astype("i2"))), "--cast")

    np.savez("x.npz", first=BASE, second=BASE)
    refuses("x.npz", "first, second")
    refuses("x.npz:third", "no tensor `third`")
    archive = Path("x.npz").read_bytes()
    refuses(saved("x.npz", archive[:-30]) + ":first", "truncated")
    refuses(saved("x.npz", archive.replace(struct.pack("<q", 23), bytes(8))) + ":first", "checksum")
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as lies:
        lies.writestr("x.npy", lying)
        lies.filelist[0].file_size = 2**40
    refuses("x.npz:x", "too small")

    whole = safetensors.numpy.save({"w": BASE})
    refuses(saved("x.safetensors", whole[:-1]) + ":w", "truncated")
    refuses(saved("x.safetensors", struct.pack("<Q", 2**60) + whole[8:]) + ":w", "claims")
    refuses(saved("x.safetensors", whole.replace(b"[2,3,4]", b"[9,9,9]")) + ":w", "bad header")


def casts():
    for value, stored, dtype, shown in [
        (3e9, "f4", "i32", "3000000000"),
        (70000, ">i4", "f16", "70000"),
        (np.nan, "f2", "i32", "NaN"),
        (-np.inf, "f8", "i64", "-inf"),
        (1e40, "f8", "f32", "1e40"),
        (3.4e38, "f4", "bf16", "3.4e38"),
        (-1, "i1", "u32", "-1"),
        (2**63, "u8", "i64", "9223372036854775808"),
    ]:
        for order in "CF":
            array = np.zeros((2, 3), stored, order)
            array[0, 2] = value
            words = f"the value {shown} at [0, 2] doesn't fit {dtype}"
            refuses(saved("x.npy", npy(array)), words, "--cast", dtype)
    array = np.array([65519, -np.inf, np.nan, 1e-30, 0.1])
    reads(saved("x.npy", npy(array)), array.astype("f2"), "--cast", "f16")
    array = np.array([-2.9, 2**31 - 0.5])
    reads(saved("x.npy", npy(array)), array.astype("i4"), "--cast", "i32")


def eight_bit_floats():
    """Each code of each type, against the formula of its definition."""
    codes = np.arange(256)

    def values(mantissa_bits, bias, not_numbers):
        exponent, mantissa = divmod(codes % 128, 2**mantissa_bits)
        fraction = mantissa / 2**mantissa_bits
        size = np.where(exponent, (1 + fraction) * 2.0**exponent, 2 * fraction) / 2.0**bias
        return np.where(np.isin(codes, not_numbers), np.nan, np.where(codes < 128, size, -size))

    expected = {
        "F8_E4M3": values(3, 7, [127, 255]),
        "F8_E5M2": (codes * 256).astype("u2").view("f2").astype("f8"),
        "F8_E4M3FNUZ": values(3, 8, [128]),
        "F8_E5M2FNUZ": values(2, 16, [128]),
        "F8_E8M0": np.where(codes < 255, 2.0 ** (codes - 127), np.nan),
    }
    greatest = [each[np.isfinite(each)].max() for each in expected.values()]
    assert greatest == [448, 57344, 240, 57344, 2.0**127]
    for dtype, array in expected.items():
        header = json.dumps({"w": {"dtype": dtype, "shape": [256], "data_offsets": [0, 256]}})
        saved("x.safetensors", struct.pack("<Q", len(header)) + header.encode() + bytes(range(256)))
        reads("x.safetensors:w", array, "--cast", "f64")
        refuses("x.safetensors:w", f"{dtype} is not a dtype here")


def shards():
    Path("model").mkdir()
    safetensors.numpy.save_file({"a": BASE, "a:b": BASE / 2}, "blob")
    Path("model/1.safetensors").symlink_to("../blob")
    safetensors.numpy.save_file({"c": BASE > 3}, "model/2.safetensors")
    files = {"a": "1.safetensors", "a:b": "1.safetensors", "c": "2.safetensors"}
    files |= {"moved": "2.safetensors", "absent": "3.safetensors", "outside": "../blob"}
    files |= {"itself": "model.safetensors.index.json"}
    text = json.dumps({"meta": {"total_size": 0}, "weight_map": files})
    index = "model/model.safetensors.index.json"
    for spelling in text, "\ufeff\r\n" + text, text.replace(" ", ""):
        saved(index, spelling.encode())
        for name, array in {"a": BASE, "a:b": BASE / 2, "c": BASE > 3}.items():
            reads(f"{index}:{name}", array)
    refuses(f"{index}:d", "no tensor `d`")
    refuses(f"{index}:moved", "moved: 2.safetensors: there is no such tensor")
    refuses(f"{index}:absent", "3.safetensors: No such file")
    refuses(f"{index}:outside", "its own folder")
    refuses(f"{index}:itself", "not a safetensors file")
    refuses(saved("config.json", b'{"layers": 2}') + ":a", "missing field `weight_map`")


def damaged_members():
    """Each change to a member's header that leaves it readable must fail the checksum."""
    np.savez("x.npz", x=np.arange(9000, dtype="f8"))
    archive = Path("x.npz").read_bytes()
    for old, new in (b"(9000", b"(1000"), (b"(9000", b"(8000"), (b"<f8", b">f8"), (b"<f8", b"<f4"):
        refuses(saved("x.npz", archive.replace(old, new, 1)), "checksum")
    refuses(saved("x.npz", archive.replace(b"(9000,", b"(   0,", 1)), "checksum")


good_files()
bad_files()
casts()
eight_bit_floats()
shards()
damaged_members()
assert not list(Path().glob(".tmp*")), "a temporary file was left behind"
peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
assert peak_kib < 256 << 10, f"a run used {peak_kib} KiB"
