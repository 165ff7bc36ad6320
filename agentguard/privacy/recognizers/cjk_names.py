"""Chinese, Japanese and Korean names, which neither a capital nor a space sets apart."""

from collections.abc import Iterable

from faker.providers.person import ja_JP, ko_KR, zh_CN, zh_TW

from agentguard.privacy.recognizers.base import Search, rule

_HAN = "[\u4e00-\u9fff]"
_HANGUL = "[\uac00-\ud7af]"
# The commonest surnames, less those such as 高 and 方 that open many ordinary words.
_CLEAR_SURNAME = (
    "[王李张張刘劉陈陳杨楊赵趙吴吳徐孙孫朱郭郑鄭梁宋邓鄧冯馮曹彭董袁潘蒋蔣蔡杜魏吕呂沈姚崔谭譚廖贾]"
)
_OPENS_A_WORD = "[一这這那每两兩几幾主紧緊纸紙扩擴拡行国國]"  # 一张 counts sheets, 行李 is luggage.
_CHINESE_TITLE = "先生|女士|小姐|老师|老師|医生|醫生|经理|經理"
_INTRODUCTION = "我叫|他叫|她叫|名叫"


def _any_of(names: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(set(names), key=lambda name: (-len(name), name)))})"


def _letter_of(names: Iterable[str]) -> str:
    return f"[{''.join(sorted(set(''.join(names))))}]"


_SURNAME = _letter_of([*zh_CN.Provider.last_names, *zh_TW.Provider.last_names])
# Given names are coined freely, but mostly from the same few characters.
_GIVEN = _letter_of([*zh_CN.Provider.first_names, *zh_TW.Provider.first_names, "小晓"])
_JAPANESE_SURNAME = _any_of(name for name in ja_JP.Provider.last_names if len(name) > 1)
_KOREAN_SURNAME = _letter_of(ko_KR.Provider.last_names)
# The ending 자 also makes ordinary nouns, as -er does.
_KOREAN_GIVEN = _any_of(name for name in ko_KR.Provider.first_names if not name.endswith("자"))


def _person(pattern: str, needs: str) -> Search:
    return rule("PERSON", pattern, needs=needs)


SEARCHES = (
    _person(rf"(?<!{_OPENS_A_WORD}){_CLEAR_SURNAME}{_GIVEN}{{1,2}}", _CLEAR_SURNAME),
    _person(rf"{_SURNAME}{_GIVEN}{{0,2}}(?={_CHINESE_TITLE})", _CHINESE_TITLE),
    _person(rf"(?:{_INTRODUCTION})({_SURNAME}{_HAN}{{1,2}})", _INTRODUCTION),
    _person(
        rf"{_JAPANESE_SURNAME}(?: ?{_any_of(ja_JP.Provider.first_names)}"
        rf"|(?: ?{_HAN}{{1,3}}?)??(?= ?(?:様|さん|さま|氏|殿|と申します)))",
        _JAPANESE_SURNAME,
    ),
    _person(
        rf"(?<!{_HANGUL}){_KOREAN_SURNAME}"
        rf"(?:{_KOREAN_GIVEN}|{_HANGUL}{{2}}(?= ?[님씨]))",
        _HANGUL,
    ),
)
