package files

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
	"unicode/utf8"

	"catnap/guest/account"
	"catnap/guest/fault"
	"catnap/guest/pattern"
)

const (
	// Under the time after which a silent call is given up.
	findTime       = 55 * time.Second
	maxLineBytes   = 4 << 20
	maxShownBytes  = 500
	shownBefore    = 100
	binaryIfWithin = 8 << 10
)

var errEnough = errors.New("the limit is reached")

type Query struct {
	Pattern    string   `json:"pattern"`
	Regex      bool     `json:"regex"`
	IgnoreCase bool     `json:"ignoreCase"`
	Include    []string `json:"include"`
	Exclude    []string `json:"exclude"`
	Limit      int      `json:"limit"`
}

// Summary says what a glob or a search has left out.
type Summary struct {
	Truncated bool `json:"truncated"`
	Skipped   int  `json:"skipped"`
}

type Match struct {
	Path   string `json:"path"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
	Text   string `json:"text"`
}

// Sink takes what is found. Closed ends the work for a caller who has left.
type Sink interface {
	Add(item any) error
	Closed() <-chan struct{}
}

type finder struct {
	Summary
	sink     Sink
	room     int
	deadline time.Time
}

func (f *finder) add(item any) error {
	if f.room--; f.room < 0 {
		return errEnough
	}
	return f.sink.Add(item)
}

func (f *finder) mayGoOn() error {
	select {
	case <-f.sink.Closed():
		return errEnough
	default:
	}
	if time.Now().After(f.deadline) {
		return errEnough
	}
	return nil
}

func find(target Target, query Query, sink Sink, work func(*finder, Walker) error) (Summary, error) {
	exclude, err := pattern.Anywhere(query.Exclude...)
	if err != nil {
		return Summary{}, err
	}
	f := &finder{sink: sink, room: query.Limit, deadline: time.Now().Add(findTime)}
	err = target.With(func(root string, _ account.Account) error {
		return work(f, Walker{Root: root, Exclude: exclude, Unreadable: func(error) error { f.Skipped++; return nil }})
	})
	if err == errEnough {
		f.Truncated, err = true, nil
	}
	return f.Summary, err
}

// Glob finds entries, whose names are paths from the folder.
func Glob(target Target, query Query, sink Sink) (Summary, error) {
	wanted, err := pattern.Rooted(query.Pattern)
	if err != nil {
		return Summary{}, err
	}
	return find(target, query, sink, func(f *finder, walker Walker) error {
		walker.Visit = func(relative string, entry fs.DirEntry) error {
			matches, mayContain := wanted.Match(relative)
			if matches {
				if info, err := entry.Info(); err != nil {
					f.Skipped++
				} else if err := f.add(entryOf(relative, info)); err != nil {
					return err
				}
			}
			if err := f.mayGoOn(); err != nil || mayContain {
				return err
			}
			return fs.SkipDir
		}
		return walker.Walk("")
	})
}

func (q Query) expression() (*regexp.Regexp, error) {
	source := q.Pattern
	if !q.Regex {
		source = regexp.QuoteMeta(source)
	}
	if q.IgnoreCase {
		source = "(?i)" + source
	}
	expression, err := regexp.Compile(source)
	if err != nil {
		return nil, fault.New(fault.Invalid, "the pattern is not a regular expression in RE2's syntax: %v", err)
	}
	return expression, nil
}

// Search finds lines in the text files of a folder, or in one file.
func Search(target Target, query Query, sink Sink) (Summary, error) {
	expression, err := query.expression()
	if err != nil {
		return Summary{}, err
	}
	include, err := pattern.Anywhere(query.Include...)
	if err != nil {
		return Summary{}, err
	}
	s := searcher{expression: expression, buffer: make([]byte, 64<<10), reader: bufio.NewReaderSize(nil, binaryIfWithin)}
	return find(target, query, sink, func(f *finder, walker Walker) error {
		if info, err := os.Stat(walker.Root); err == nil && info.Mode().IsRegular() {
			return s.searchFile(f, walker.Root, filepath.Base(walker.Root))
		}
		walker.Visit = func(relative string, entry fs.DirEntry) error {
			if err := f.mayGoOn(); err != nil || !entry.Type().IsRegular() || include != nil && !include.Matches(relative) {
				return err
			}
			return s.searchFile(f, walker.Root+"/"+relative, relative)
		}
		return walker.Walk("")
	})
}

type searcher struct {
	expression *regexp.Regexp
	buffer     []byte
	reader     *bufio.Reader
}

func (s searcher) searchFile(f *finder, path, shownPath string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		f.Skipped++
		return nil
	}
	defer file.Close()
	s.reader.Reset(file)
	// A short file gives an error here, and one that cannot be read gives it again below.
	if start, _ := s.reader.Peek(binaryIfWithin); bytes.IndexByte(start, 0) >= 0 {
		return nil
	}
	return s.searchText(f, s.reader, shownPath)
}

func (s searcher) searchText(f *finder, text io.Reader, path string) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(s.buffer, maxLineBytes)
	for number := 1; lines.Scan(); number++ {
		var err error
		if place := s.expression.FindIndex(lines.Bytes()); place != nil {
			err = f.add(Match{path, number, utf8.RuneCount(lines.Bytes()[:place[0]]) + 1, excerpt(lines.Bytes(), place[0])})
		} else if number%4096 == 0 {
			err = f.mayGoOn()
		}
		if err != nil {
			return err
		}
	}
	if lines.Err() != nil {
		f.Skipped++
	}
	return nil
}

func excerpt(line []byte, at int) string {
	if len(line) <= maxShownBytes {
		return string(line)
	}
	start := max(0, at-shownBefore)
	return string(bytes.ToValidUTF8(line[start:min(len(line), start+maxShownBytes)], nil))
}
