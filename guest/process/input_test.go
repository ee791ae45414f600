package process

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"catnap/guest/fault"
)

func newTestInlet(t *testing.T, isTerminal bool) (*inlet, *os.File) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { theirs.Close(); ours.Close() })
	return newInlet(ours, isTerminal), theirs
}

func mustFeed(t *testing.T, i *inlet, input Input, text string) {
	t.Helper()
	if err := i.feed(input, strings.NewReader(text), nil); err != nil {
		t.Fatal(err)
	}
}

func expectInput(t *testing.T, theirs io.Reader, want string) {
	t.Helper()
	if got, err := io.ReadAll(theirs); err != nil || string(got) != want {
		t.Fatalf("the process read %d bytes, %.80q, %v; want %d, %.80q", len(got), got, err, len(want), want)
	}
}

func TestOverlappingAndCutRepeatsDeliverEachByteOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	texts := [...]string{"abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"}
	for range 200 {
		i, theirs := newTestInlet(t, false)
		want, sent := "", [len(texts)]int{}
		for range 20 {
			writer := random.IntN(len(texts))
			text, start := texts[writer], random.IntN(sent[writer]+1)
			end := min(len(text), start+random.IntN(12))
			data, cut := io.Reader(strings.NewReader(text[start:end])), []error{nil, io.ErrUnexpectedEOF}[random.IntN(2)]
			if cut != nil {
				data = io.MultiReader(data, iotest.ErrReader(cut))
			}
			data = []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader}[random.IntN(2)](data)
			if err := i.feed(Input{Writer: text, Offset: int64(start)}, data, nil); err != cut {
				t.Fatalf("feed gave %v, want %v", err, cut)
			}
			if end > sent[writer] {
				want, sent[writer] = want+text[sent[writer]:end], end
			}
		}
		mustFeed(t, i, Input{EOF: true}, "")
		expectInput(t, theirs, want)
	}
}

func TestAWriteThatWaitsEndsWithItsCallerAndARepeatGoesOnFromThere(t *testing.T) {
	i, theirs := newTestInlet(t, false)
	want := make([]byte, 4*maxPipeBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want) // never fails
	left, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- i.feed(Input{EOF: true}, bytes.NewReader(want), left) }()
	first := make([]byte, 5000)
	if _, err := io.ReadFull(theirs, first); err != nil {
		t.Fatal(err)
	}
	close(left)
	if err := <-ended; err != errCancelled {
		t.Fatalf("the first write ended with %v", err)
	}
	go func() { ended <- i.feed(Input{EOF: true}, bytes.NewReader(want), nil) }()
	expectInput(t, io.MultiReader(bytes.NewReader(first), theirs), string(want))
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
}

func TestAPipeTakesOnlyRepeatsAfterTheEndOfInput(t *testing.T) {
	i, theirs := newTestInlet(t, false)
	feedFirst(i, []byte("first "), true)
	mustFeed(t, i, Input{EOF: true}, "last")
	mustFeed(t, i, Input{EOF: true}, "last")
	if err := i.feed(Input{Offset: 4}, strings.NewReader("more"), nil); codeOf(err) != fault.InputClosed {
		t.Fatalf("input after the end gave %v", err)
	}
	expectInput(t, theirs, "first last")
}

func TestATerminalTakesTheEndOfInputAsOneByteAndStaysOpen(t *testing.T) {
	i, theirs := newTestInlet(t, true)
	mustFeed(t, i, Input{EOF: true}, "a")
	mustFeed(t, i, Input{EOF: true}, "a")
	mustFeed(t, i, Input{Offset: 2}, "b")
	i.file.Close()
	expectInput(t, theirs, "a\x04b")
}

func TestOnlyTheWritersWhoWroteLastAreRemembered(t *testing.T) {
	i, theirs := newTestInlet(t, false)
	for writer := range 2 * maxWriters {
		mustFeed(t, i, Input{Writer: "steady"}, "s")
		mustFeed(t, i, Input{Writer: strconv.Itoa(writer)}, ".")
	}
	if len(i.taken) != maxWriters {
		t.Fatalf("%d writers are remembered", len(i.taken))
	}
	i.file.Close()
	expectInput(t, theirs, "s"+strings.Repeat(".", 2*maxWriters))
}
