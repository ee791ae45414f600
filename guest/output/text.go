package output

import "unicode/utf8"

// SplitWhole cuts off a character that has not ended yet.
func SplitWhole(data []byte) (whole, rest []byte) {
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:]) {
				return data[:start], data[start:]
			}
			break
		}
	}
	return data, nil
}
