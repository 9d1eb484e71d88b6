quoll_test(formats SOURCES encoding_test.cc LIBRARIES quoll_formats)
