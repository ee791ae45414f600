package pattern

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"catnap/guest/fault"
)

// Each piece of a glob, with a regular expression that says the same.
var pieces = [][2]string{
	{"a", "a"}, {"b", "b"}, {"!", "!"}, {"a*", "a[^/]*"}, {"*b", "[^/]*b"}, {"?", "[^/]"}, {`\*`, `\*`},
	{"[a-b]", "[ab]"}, {"[!a]", "[^a/]"}, {"[a[!]", `[a\[!]`}, {`\[!`, `\[!`},
	{"{a,bb}", "(a|bb)"}, {"{b,a{a,?}}", "(b|a(a|[^/]))"}, {"a{,b}", "ab?"}, {"{a}", `\{a\}`},
}

var names = []string{"a", "b", "aa", "ab", "bb", "aab", "!", "^", "*", "[!", "{a}", ".a", "é"}

// randomGlob's expression is for a path with a slash after every name.
func randomGlob(random *rand.Rand) (glob, expression string) {
	var segments []string
	for range 1 + random.IntN(3) {
		segment := [2]string{"**", "([^/]+/)*"}
		if kind := random.IntN(6); kind == 0 {
			segment = [2]string{"*", "[^/]+/"}
		} else if kind > 1 {
			first, second := pieces[random.IntN(len(pieces))], [2]string{}
			if kind == 2 {
				second = pieces[random.IntN(len(pieces))]
			}
			segment = [2]string{first[0] + second[0], first[1] + second[1] + "/"}
		}
		segments, expression = append(segments, segment[0]), expression+segment[1]
	}
	return strings.Join(segments, "/"), expression
}

func TestGlobsMatchWhatTheirRegularExpressionsDo(t *testing.T) {
	random, matched := rand.New(rand.NewPCG(1, 2)), 0
	for round := range 1000 {
		glob, expression := randomGlob(random)
		read := []func(...string) (Set, error){Rooted, Anywhere}[round%2]
		if round%2 == 1 && !strings.Contains(glob, "/") {
			expression = "([^/]+/)*" + expression
		}
		set, err := read("other", glob)
		if err != nil {
			t.Fatalf("%q: %v", glob, err)
		}
		oracle := regexp.MustCompile("^" + expression + "$")
		for range 50 {
			relative, isReached := "", true
			for range 4 {
				relative = strings.TrimPrefix(relative+"/"+names[random.IntN(len(names))], "/")
				matches, mayContain := set.Match(relative)
				if matches != oracle.MatchString(relative+"/") || matches && !isReached {
					t.Fatalf("round %d: %q on %q: matches %t, and a walk reaches it: %t", round, glob, relative, matches, isReached)
				}
				if isReached = isReached && mayContain; matches {
					matched++
				}
			}
		}
	}
	if matched < 5000 {
		t.Fatalf("only %d paths matched, which proves little", matched)
	}
}

func TestAWalkNeedNotEnterFoldersThatCannotHoldAMatch(t *testing.T) {
	set, err := Rooted("./src/*/x.go")
	for relative, want := range map[string]bool{"src": true, "src/a": true, "src/a/x.go": false, "src/a/b": false, "docs": false} {
		if _, mayContain := set.Match(relative); err != nil || mayContain != want {
			t.Errorf("%q may contain a match: %t, %v", relative, mayContain, err)
		}
	}
}

func TestAnEmptyAlternativeMatchesNothing(t *testing.T) {
	set, err := Anywhere("{dist,}", "/")
	if err != nil || !set.Matches("a/dist") || set.Matches("src") {
		t.Fatalf("read as %q, %v", set, err)
	}
}

func TestMalformedEscapingAndHugePatternsAreRefused(t *testing.T) {
	wide := strings.Repeat("{a,b}", 8) + strings.Repeat("/x", 480)
	for _, globs := range [][]string{
		{"a["}, {"*[a-"}, {`a\`}, {"/a"}, {"a/../b"}, {"{a,..}/b"},
		{strings.Repeat("{a,b}", 200)}, slices.Repeat([]string{wide}, 100),
	} {
		if _, err := Rooted(globs...); err == nil || fault.Of(err).Code != fault.Invalid {
			t.Errorf("%d of %.50q gave %v", len(globs), globs[0], err)
		}
	}
	if _, err := Rooted(wide); err != nil {
		t.Fatal(err)
	}
}
