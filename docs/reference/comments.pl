# The headers' comments are plain text. This marks them for Doxygen.
use strict;
use warnings;

sub escaped { return $_[0] =~ s/(`[^`]*`)|([\\@#%<>&"]|::(?<!\w::)|--)/$1 \/\/ "\\$2"/ger }

local $/;
$_ = <>;

# C comments become C++ ones.
s{/\*(.*?)\*/(?=\n)}{'//' . ($1 =~ s{\n *\*?}{\n//}gr)}gse;

# A comment at the top is about the file, and a ruled one is a section's title.
my $about_file = m{\A//};
for (split /^/) {
  if (m{^\s*// ----} || m{^\s*(\}\s*//|#endif|// *NOLINT)}) {
    print;
  } elsif (m{^\s*//   (.*)}) {
    print "///       $1\n";  # An example.
  } elsif (m{^(\s*)//(.*)}) {
    print "$1///", ($about_file ? "\@file\n///" : ''), escaped($2), "\n";
    $about_file = 0;
  } elsif (m{^(.*[;,]|\s*\w+(?: = \w+)?)(\s+)//( .*)}) {
    print "$1$2///<", escaped($3), "\n";
  } else {
    print;
  }
}
