package files

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestAnEditChangesOnePlaceOrNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 9))
	word := func(length int) (text string) {
		for range length {
			text += string("ab"[random.IntN(2)])
		}
		return text
	}
	for range 5000 {
		text, old := word(random.IntN(12)), word(1+random.IntN(4))
		var places []int
		for index := range text {
			if strings.HasPrefix(text[index:], old) {
				places = append(places, index)
			}
		}
		edited, _, err := Edit{Old: old, New: "X"}.on(text)
		if (err == nil) != (len(places) == 1) || err == nil && edited != text[:places[0]]+"X"+text[places[0]+len(old):] {
			t.Fatalf("%q in %q gave %q, %v", old, text, edited, err)
		}
	}
}

func TestAnEditKeepsWindowsLineEnds(t *testing.T) {
	for _, edit := range []Edit{{Old: "a\nb", New: "a\nx\nb"}, {Old: "b", New: "x\nb"}} {
		if edited, _, err := edit.on("a\r\nb\r\n"); edited != "a\r\nx\r\nb\r\n" {
			t.Fatalf("%+v gave %q, %v", edit, edited, err)
		}
	}
}
