// A .npy file of frame stacks, read a part at a time so that its size does not matter.

export const SIDE = 84;
const STACK_BYTES = 4 * SIDE * SIDE;
const MOST_STACKS = 50_000;

export async function openStacks(file) {
  const head = new TextDecoder("latin1").decode(await file.slice(0, 4096).arrayBuffer());
  const shape = head.match(/'shape': \(([^)]*)\)/)?.[1];
  if (head.slice(1, 6) !== "NUMPY" || shape === undefined) throw new Error("it is not a .npy file");
  const match = shape.match(/^(?:([1-9]\d*), )?4, 84, 84$/);
  if (!match) throw new Error(`its shape is (${shape}), and stacks are (N, 4, 84, 84)`);
  if (!/'descr': '.u1'/.test(head) || !head.includes("'fortran_order': False")) {
    throw new Error("it is not uint8 in C order. Save np.ascontiguousarray(frames, np.uint8), with values from 0 to 255");
  }
  const count = Number(match[1] ?? 1);
  const start = head.indexOf("\n", 10) + 1;
  if (count > MOST_STACKS) throw new Error(`it has over ${MOST_STACKS.toLocaleString()} stacks. Use auxreward diff`);
  if (file.size !== start + count * STACK_BYTES) throw new Error("it is cut off, or has bytes left over");
  const pixels = (first, end) => file.slice(start + first * STACK_BYTES, start + end * STACK_BYTES);
  return {
    count,
    stack: async (index) => new Uint8Array(await pixels(index, index + 1).arrayBuffer()),
    asNpy(first, end) {
      const header = `{'descr': '|u1', 'fortran_order': False, 'shape': (${end - first}, 4, 84, 84)}`.padEnd(117) + "\n";
      return new Blob([Uint8Array.of(0x93), "NUMPY", Uint8Array.of(1, 0, header.length, 0), header, pixels(first, end)]);
    },
  };
}
