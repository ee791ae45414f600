package output

import (
	"strings"
	"unicode/utf8"
)

// Shorten keeps up to maxBytes of a text, and marks the cut.
func Shorten(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}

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
