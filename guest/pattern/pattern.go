// Package pattern matches relative paths against globs.
package pattern

import (
	"path"
	"slices"
	"strings"

	"catnap/guest/fault"
)

const (
	maxAlternatives = 256
	// Of all the alternatives in a set, whose segments take about ten times that in memory.
	maxExpandedBytes = 256 << 10
)

// Set matches what any of its globs does. Each is kept as its segments.
type Set [][]string

// Rooted reads globs that start at the folder.
func Rooted(globs ...string) (Set, error) { return compile(globs, false) }

// Anywhere reads globs as .gitignore does: one without a slash inside matches a name at any depth.
func Anywhere(globs ...string) (Set, error) { return compile(globs, true) }

func compile(globs []string, anywhere bool) (set Set, err error) {
	expandedBytes := 0
	for _, glob := range globs {
		alternatives := expand(glob, nil)
		if len(alternatives) > maxAlternatives {
			return nil, fault.New(fault.Invalid, "the pattern %q has more than %d alternatives", glob, maxAlternatives)
		}
		for _, alternative := range alternatives {
			if expandedBytes += len(alternative); expandedBytes > maxExpandedBytes {
				return nil, fault.New(fault.Invalid, "the patterns have more than %d bytes once their braces are multiplied out", maxExpandedBytes)
			}
			if !anywhere && (strings.HasPrefix(glob, "/") || slices.Contains(strings.Split(alternative, "/"), "..")) {
				return nil, fault.New(fault.Invalid, "the pattern %q must stay below its folder; give the folder as the path", glob)
			}
			var segments []string
			if name := strings.TrimRight(alternative, "/"); anywhere && name != "" && !strings.Contains(name, "/") {
				segments = []string{"**"}
			}
			for segment := range strings.SplitSeq(negateWithCaret(alternative), "/") {
				if _, err := path.Match(segment, ""); err != nil {
					return nil, fault.New(fault.Invalid, "the pattern %q is malformed; write \\[ for a plain bracket", glob)
				}
				if segment != "" && segment != "." {
					segments = append(segments, segment)
				}
			}
			set = append(set, segments)
		}
	}
	return set, nil
}

// negateWithCaret turns the shell's [!a] into the [^a] of package path.
func negateWithCaret(glob string) string {
	text, inBrackets := []byte(glob), false
	for i := 0; i+1 < len(text); i++ {
		switch {
		case text[i] == '\\':
			i++
		case text[i] == ']':
			inBrackets = false
		case text[i] == '[' && !inBrackets:
			if inBrackets = true; text[i+1] == '!' {
				text[i+1] = '^'
			}
		}
	}
	return string(text)
}

// expand multiplies out each {a,b}, and gives up once past the limit. Braces without a comma are plain.
func expand(glob string, found []string) []string {
	var groups [][]int // for each open brace, its position and those of its commas
	for i := 0; i < len(glob); i++ {
		switch last := len(groups) - 1; {
		case glob[i] == '\\':
			i++
		case glob[i] == '{':
			groups = append(groups, []int{i})
		case last < 0:
		case glob[i] == ',':
			groups[last] = append(groups[last], i)
		case glob[i] == '}' && len(groups[last]) == 1:
			groups = groups[:last]
		case glob[i] == '}':
			marks := append(groups[last], i)
			for m := 1; m < len(marks) && len(found) <= maxAlternatives; m++ {
				found = expand(glob[:marks[0]]+glob[marks[m-1]+1:marks[m]]+glob[i+1:], found)
			}
			return found
		}
	}
	return append(found, glob)
}

// Match also says whether something below this path could match.
func (s Set) Match(relative string) (matches, mayContain bool) {
	for _, segments := range s {
		// reached[i]: the names so far can be used up by the first i segments.
		reached := make([]bool, len(segments)+1)
		reached[0] = true
		skipEmpty(segments, reached)
		for name := range strings.SplitSeq(relative, "/") {
			reached[len(segments)] = false
			for i, segment := range slices.Backward(segments) {
				if reached[i] && segment != "**" {
					fits, _ := path.Match(segment, name) // compile has checked the segment
					reached[i], reached[i+1] = false, reached[i+1] || fits
				}
			}
			skipEmpty(segments, reached)
		}
		matches = matches || reached[len(segments)]
		mayContain = mayContain || slices.Contains(reached[:len(segments)], true)
	}
	return matches, mayContain
}

// skipEmpty lets ** stand for no folder at all.
func skipEmpty(segments []string, reached []bool) {
	for i, segment := range segments {
		reached[i+1] = reached[i+1] || reached[i] && segment == "**"
	}
}

func (s Set) Matches(relative string) bool {
	matches, _ := s.Match(relative)
	return matches
}
