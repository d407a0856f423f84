typedef ulong word;

kernel void probe(global word *words) {
    words[0] += 1;
}
